//! A data file as a stream of text, plain or gzip, with a limit on the length of a line.

use std::borrow::Cow;
use std::io::{self, BufRead, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::size::in_words;
use crate::text::Decoder;

/// Unless the user raises it.
pub const LONGEST_LINE: usize = 4 << 20;
/// How much is read at a time, and so how much of a file its format is told from.
const CHUNK: usize = 1 << 17;

/// Why a file cannot be read to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is not what it should be, or lacks something.
    #[error("{0}")]
    Unusable(String),
    /// Whoever took its contents failed.
    #[error(transparent)]
    Taking(io::Error),
}

/// Read it by lines, or as bytes from wherever the lines have got to.
pub struct Input<'a> {
    source: Box<dyn Read + 'a>,
    /// None where the lines are to stay bytes.
    decoder: Option<Decoder>,
    buffer: Vec<u8>,
    at: usize,
    /// Whether the buffer holds all that is left.
    has_ended: bool,
    /// How many lines have been taken.
    pub lines: u64,
    pub longest_line: usize,
}

impl<'a> Input<'a> {
    /// Opens a file of text, in any usual encoding.
    pub fn open(bytes: impl Read + 'a, longest_line: usize) -> io::Result<Self> {
        Self::new(unpacked(bytes)?, Some(Decoder::default()), longest_line)
    }

    /// Opens a file whose lines are bytes, as the names of files are.
    pub fn of_bytes(bytes: impl Read + 'a, longest_line: usize) -> io::Result<Self> {
        let without_a_mark = DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(unpacked(bytes)?);
        Self::new(Box::new(without_a_mark), None, longest_line)
    }

    fn new(
        source: Box<dyn Read + 'a>,
        decoder: Option<Decoder>,
        longest_line: usize,
    ) -> io::Result<Self> {
        let mut input = Self {
            source,
            decoder,
            buffer: Vec::new(),
            at: 0,
            has_ended: false,
            lines: 0,
            longest_line,
        };
        input.refill()?;
        Ok(input)
    }

    /// The start of what is left.
    pub fn head(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.buffer[self.at..])
    }

    /// The same, less a last line that may be cut.
    pub fn lines_ahead(&self) -> Cow<'_, str> {
        let left = &self.buffer[self.at..];
        let last_end = memchr::memrchr2(b'\n', b'\r', left).unwrap_or(0);
        String::from_utf8_lossy(if self.has_ended {
            left
        } else {
            &left[..last_end]
        })
    }

    /// The next line with its number, and without its end.
    pub fn line(&mut self) -> Result<Option<(u64, &str)>, ReadError> {
        let Some((number, bytes)) = self.byte_line()? else {
            return Ok(None);
        };
        Ok(Some((
            number,
            str::from_utf8(bytes).map_err(io::Error::other)?,
        )))
    }

    pub fn byte_line(&mut self) -> Result<Option<(u64, &[u8])>, ReadError> {
        let mut searched = 0;
        let length = loop {
            let left = &self.buffer[self.at..];
            let end =
                memchr::memchr2(b'\n', b'\r', &left[searched..]).map(|found| searched + found);
            searched = end.unwrap_or(left.len());
            if searched > self.longest_line {
                return Err(too_long(self.lines + 1, self.longest_line));
            }
            // The byte after an end tells whether the end is a pair.
            if searched + 1 < left.len() || self.refill()? == 0 {
                break searched;
            }
        };
        let start = self.at;
        let ending = if self.buffer[start + length..].starts_with(b"\r\n") {
            2
        } else {
            1
        };
        self.at = (start + length + ending).min(self.buffer.len());
        self.lines += u64::from(self.at > start);
        Ok((self.at > start).then(|| (self.lines, &self.buffer[start..start + length])))
    }

    fn refill(&mut self) -> io::Result<usize> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        let mut chunk = Vec::with_capacity(CHUNK);
        let count = (&mut self.source)
            .take(CHUNK as u64)
            .read_to_end(&mut chunk)?;
        self.has_ended = count < CHUNK;
        if let Some(decoder) = self.decoder.as_mut().filter(|_| count > 0) {
            chunk = decoder.decode(chunk, self.has_ended);
        }
        self.buffer.extend_from_slice(&chunk);
        Ok(count)
    }
}

/// A file's bytes, which are unpacked if it is gzip.
pub fn unpacked<'a>(mut bytes: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    (&mut bytes).take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == [0x1f, 0x8b];
    let bytes = Cursor::new(magic).chain(bytes);
    Ok(match is_gzip {
        true => Box::new(MultiGzDecoder::new(bytes)),
        false => Box::new(bytes),
    })
}

pub fn too_long(line: u64, most: usize) -> ReadError {
    ReadError::Unusable(format!(
        "line {line} is past the limit of {}; for a history, `--max-line` raises it",
        in_words(most as u64)
    ))
}

impl Read for Input<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(into)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.at == self.buffer.len() {
            self.refill()?;
        }
        Ok(&self.buffer[self.at..])
    }

    fn consume(&mut self, count: usize) {
        self.at += count;
    }
}
