//! The stream in which contents travel: one zstd frame that holds a head and the bytes of each.
//!
//! A head is the digest, and then the size and the offset as 8 bytes each, little-endian. The bytes
//! from that offset to the end follow it.

use std::io::{self, BufRead, BufReader, Cursor, Read, Take};

use feira_api::wire::Remainder;
use feira_core::model::files::{Content, Digest};
use zstd::stream::read::{Decoder, Encoder};

/// The quickest of zstd's usual levels, which keeps up with a gigabit link on one core.
const LEVEL: i32 = 1;
/// A frame may make its reader keep at most 2^23 bytes.
const LARGEST_WINDOW_LOG: u32 = 23;

/// The bytes of a content, from some offset on.
pub type Source = Box<dyn Read + Send>;

/// A bundle that is being read.
pub struct Unpacker<R: Read>(BufReader<Decoder<'static, BufReader<R>>>);

/// The heads and bytes of a bundle, of which each source is opened only when its turn comes.
struct Plain<I, F> {
    remainders: I,
    open: F,
    current: Source,
}

/// A bundle of these remainders. `open` gives the bytes of one from its offset on.
pub fn pack(
    remainders: Vec<Remainder>,
    open: impl FnMut(Remainder) -> io::Result<Source>,
) -> io::Result<impl Read> {
    let plain = Plain {
        remainders: remainders.into_iter(),
        open,
        current: Box::new(io::empty()),
    };
    Encoder::new(plain, LEVEL)
}

impl<I, F> Read for Plain<I, F>
where
    I: Iterator<Item = Remainder>,
    F: FnMut(Remainder) -> io::Result<Source>,
{
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.current.read(into)?;
        if count > 0 || into.is_empty() {
            return Ok(count);
        }
        let Some(remainder) = self.remainders.next() else {
            return Ok(0);
        };

        let Remainder { content, offset } = remainder;
        let head = [
            &content.digest.0[..],
            &content.size.to_le_bytes(),
            &offset.to_le_bytes(),
        ];
        // A file that has shrunk must not shift what follows it. Its digest then gives it away.
        let bytes = (self.open)(remainder)?
            .chain(io::repeat(0))
            .take(remainder.length());
        self.current = Box::new(Cursor::new(head.concat()).chain(bytes));
        self.current.read(into)
    }
}

impl<R: Read> Unpacker<R> {
    pub fn new(bundle: R) -> io::Result<Self> {
        let mut decoder = Decoder::new(bundle)?;
        decoder.window_log_max(LARGEST_WINDOW_LOG)?;
        Ok(Self(BufReader::with_capacity(1 << 17, decoder)))
    }

    /// The next remainder with its bytes, which must be read to their end.
    pub fn next_remainder(&mut self) -> io::Result<Option<(Remainder, Take<impl Read>)>> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let digest = Digest(self.field()?);
        let (size, offset) = (
            u64::from_le_bytes(self.field()?),
            u64::from_le_bytes(self.field()?),
        );

        let remainder = Remainder {
            content: Content { digest, size },
            offset,
        };
        Ok(Some((remainder, (&mut self.0).take(remainder.length()))))
    }

    fn field<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}
