//! Files that another process is writing, and a full disk, which is waited out since it says
//! nothing of the job.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, Instant};

pub const PAUSE: Duration = Duration::from_millis(500);
/// How long a runner keeps what it cannot write, before its attempt is lost.
const PATIENCE: Duration = Duration::from_secs(3600);

pub fn is_full(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| {
        matches!(
            cause.kind(),
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded
        )
    })
}

/// Repeats a write until there is room for it.
pub fn with_room(write: impl Fn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        match write() {
            Err(error) if is_full(&error) && began.elapsed() < PATIENCE => {
                std::thread::sleep(PAUSE)
            }
            written => return written,
        }
    }
}

/// Some bytes of a file, and none if it is not there yet.
pub fn read_part(path: &Path, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
