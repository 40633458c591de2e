//! When a Linux machine's keyboards, mice and terminals were last used. What was typed is never
//! looked at.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use feira_core::Instant;
use rustix::fs::{Dev, major, minor};

use super::linux::{entries, text};

/// The bit of a device's capabilities that keyboards, mice and touchpads have, and an accelerometer
/// has not.
const HAS_KEYS: u64 = 1 << 1;

/// The input devices, which may come and go.
pub struct Devices {
    root: PathBuf,
    /// The input devices seen so far, with None for one that has no keys.
    known: BTreeMap<PathBuf, Option<File>>,
    pub used_at: Option<Instant>,
    /// Whether there is one that this account may not read.
    pub any_closed: bool,
}

impl Devices {
    pub fn under(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            known: BTreeMap::new(),
            used_at: None,
            any_closed: false,
        }
    }

    pub fn look(&mut self, now: Instant) {
        let mut before = std::mem::take(&mut self.known);
        self.any_closed = false;
        for path in entries(self.root.join("dev/input")) {
            let mut device = match before.remove(&path).map_or_else(|| self.open(&path), Ok) {
                Ok(device) => device,
                Err(error) => {
                    self.any_closed |= error.kind() == ErrorKind::PermissionDenied;
                    continue;
                }
            };
            if let Some(file) = &mut device {
                let mut events = Vec::new();
                let end = io::Read::read_to_end(file, &mut events);
                self.used_at = if events.is_empty() {
                    self.used_at
                } else {
                    Some(now)
                };
                // It was unplugged, and another may have its name by the next look.
                if end.is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
                    continue;
                }
            }
            self.known.insert(path, device);
        }
    }

    /// Whether logind has a user's desktop on a screen.
    pub fn has_a_desktop(&self) -> bool {
        let sessions =
            entries(self.root.join("run/systemd/sessions")).filter(|path| path.is_file());
        sessions.map(text).any(|session| {
            let says = |fact: &str| session.lines().any(|line| line == fact);
            says("ACTIVE=1") && says("CLASS=user") && (says("TYPE=x11") || says("TYPE=wayland"))
        })
    }

    fn open(&self, path: &Path) -> io::Result<Option<File>> {
        let name = path.file_name().unwrap_or_default();
        let kinds = text(
            self.root
                .join("sys/class/input")
                .join(name)
                .join("device/capabilities/ev"),
        );
        let has_keys =
            u64::from_str_radix(kinds.trim(), 16).is_ok_and(|kinds| kinds & HAS_KEYS != 0);
        let open = || {
            File::options()
                .read(true)
                .custom_flags(libc::O_NONBLOCK)
                .open(path)
        };
        (has_keys && name.as_encoded_bytes().starts_with(b"event"))
            .then(open)
            .transpose()
    }
}

/// When a terminal was opened or last read from. Linux notes that only once in eight seconds.
pub fn typed_at(terminal: u64) -> Option<Instant> {
    let terminal = terminal as Dev;
    let path = match (major(terminal), minor(terminal)) {
        (136, number) => format!("/dev/pts/{number}"),
        (4, number @ ..64) => format!("/dev/tty{number}"),
        (4, number) => format!("/dev/ttyS{}", number - 64),
        _ => return None,
    };
    Some(Instant::from_secs(std::fs::metadata(path).ok()?.atime()))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_a_device_with_keys_counts_as_input() {
        let root = tempfile::tempdir().unwrap();
        let event =
            |name: &str| fs::write(root.path().join("dev/input").join(name), [0; 24]).unwrap();
        fs::create_dir_all(root.path().join("dev/input")).unwrap();
        for (name, kinds) in [("event0", "120013\n"), ("event1", "9\n")] {
            let dir = root
                .path()
                .join(format!("sys/class/input/{name}/device/capabilities"));
            fs::create_dir_all(&dir).unwrap();
            fs::write(dir.join("ev"), kinds).unwrap();
        }
        let mut devices = Devices::under(root.path());
        event("event1");
        devices.look(Instant::from_secs(1));
        assert_eq!(devices.used_at, None);
        event("event0");
        devices.look(Instant::from_secs(2));
        devices.look(Instant::from_secs(3));
        assert_eq!(devices.used_at, Some(Instant::from_secs(2)));
    }
}
