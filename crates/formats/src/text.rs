//! Turning a file's bytes into text.

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};

/// Decodes one file, a piece at a time. `chardetng` names the encoding, once for the whole file.
#[derive(Default)]
pub struct Decoder(Option<encoding_rs::Decoder>);

impl Decoder {
    /// Turns the file's next bytes into UTF-8.
    pub fn decode(&mut self, bytes: Vec<u8>, is_last: bool) -> Vec<u8> {
        // ASCII says nothing of the encoding, and is the same in all of them.
        if self.0.is_none() && bytes.is_ascii() {
            return bytes;
        }
        let decoder = self.0.get_or_insert_with(|| {
            let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
            detector.feed(&bytes, is_last);
            detector.guess(None, Utf8Detection::Allow).new_decoder()
        });
        let room = decoder.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        _ = decoder.decode_to_string(&bytes, &mut text, is_last);
        text.into_bytes()
    }
}
