//! The items of `--each`: one for each line that is not empty.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use feira_core::model::limits::{ITEM_BYTES, ITEMS_BYTES};

use crate::bytes::to_text;
use crate::input::{Input, ReadError};
use crate::size::in_words;

/// Reads the items. A line of blanks counts as empty, and any other is kept as it is.
pub fn read(source: impl Read) -> Result<Vec<String>, ReadError> {
    let refuse = |words: String| Err(ReadError::Unusable(words));
    let mut input = Input::of_bytes(source, ITEMS_BYTES)?;
    let (mut items, mut bytes) = (Vec::new(), 0);
    while let Some((number, line)) = input.byte_line()? {
        bytes += line.len() + 1;
        if line.len() > ITEM_BYTES {
            return refuse(format!(
                "line {number} is past the limit of {} for an item",
                in_words(ITEM_BYTES as u64)
            ));
        } else if bytes > ITEMS_BYTES {
            return refuse(format!(
                "the items are past the limit of {}",
                in_words(ITEMS_BYTES as u64)
            ));
        } else if line.contains(&0) {
            return refuse(format!(
                "line {number} has a NUL byte; an item is one line of text"
            ));
        } else if !line.trim_ascii().is_empty() {
            items.push(to_text(OsStr::from_bytes(line)));
        }
    }
    if items.is_empty() {
        return refuse("there is no line that is not empty".into());
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_as_people_save_it_gives_the_items_of_a_clean_one() {
        let clean = ["a b", " $(c) ", "é"];
        let in_utf16 = Vec::from_iter(
            "\u{feff}a b\r\n $(c) \r\né"
                .encode_utf16()
                .flat_map(u16::to_le_bytes),
        );
        let saved: [&[u8]; 4] = [
            "a b\n $(c) \né\n".as_bytes(),
            "\u{feff}a b\r\n\r\n $(c) \r\n \t\r\né".as_bytes(),
            "\n\na b\r $(c) \ré\r\r".as_bytes(),
            &in_utf16,
        ];
        for bytes in saved {
            assert_eq!(read(bytes).unwrap(), clean, "{bytes:?}");
        }
    }

    #[test]
    fn file_with_no_items_or_with_a_nul_is_refused_by_name() {
        let refusal = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
        assert!(refusal(b"\r\n \n").contains("no line"));
        assert!(refusal(b"a\nb\0c\n").contains("line 2 has a NUL"));
    }
}
