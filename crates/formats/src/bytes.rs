//! Scripts, arguments, paths and variables are bytes, and JSON carries only Unicode. So a byte that
//! is not UTF-8 travels as a private-use character, U+10FF80 to U+10FFFF, and is a byte again where
//! the job runs.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// The character that stands for a byte is this plus the byte.
const BASE: u32 = 0x10_FF00;

/// UTF-8 stays as it is, but for the few characters that stand for bytes: those go as their own
/// four.
pub fn to_text(bytes: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().as_bytes().utf8_chunks() {
        for character in chunk.valid().chars() {
            match byte_of(character) {
                Some(_) => text.extend(character.to_string().bytes().filter_map(character_of)),
                None => text.push(character),
            }
        }
        text.extend(chunk.invalid().iter().copied().filter_map(character_of));
    }
    text
}

/// The reverse of [`to_text`].
pub fn from_text(text: &str) -> OsString {
    let mut bytes = Vec::with_capacity(text.len());
    for character in text.chars() {
        match byte_of(character) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
        }
    }
    OsString::from_vec(bytes)
}

fn character_of(byte: u8) -> Option<char> {
    char::from_u32(BASE + u32::from(byte))
}

fn byte_of(character: char) -> Option<u8> {
    u8::try_from(u32::from(character).checked_sub(BASE)?)
        .ok()
        .filter(|byte| !byte.is_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_come_back_and_plain_text_stays_as_it_is() {
        for bytes in [
            &b"caf\xe9 \xff\xfe"[..],
            b"\xf4\x8f\xbf",
            "\u{10ffe9}\u{10ff41}".as_bytes(),
            b"",
        ] {
            assert_eq!(
                from_text(&to_text(OsStr::from_bytes(bytes))).as_bytes(),
                bytes
            );
        }
        assert_eq!(to_text("café 東京"), "café 東京");
    }
}
