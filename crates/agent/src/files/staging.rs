//! A portable attempt's directory: filling it with inputs, packing its outputs, and removing it in time.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Seek;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use globset::{GlobBuilder, GlobSet};
use walkdir::WalkDir;

use crate::files::archive::{self, Packer};
use crate::files::spool::{Room, RunSpec, Spool};
use feira_api::host::{make_private_dir, read_json, write_private};

const STAGED_FILE: &str = "staged.json";
const SHARED_DIR: &str = "inputs";
const SHARED_KEPT: Duration = Duration::from_secs(6 * 3600);

/// The size and modification time of each input, by path.
type Staged = BTreeMap<String, (u64, i64, i64)>;

/// What a portable attempt returns.
pub struct Outputs {
    pub archive: Option<File>,
    /// For the user, if something was left out.
    pub note: Option<String>,
}

/// Makes the room, and notes what is in it before the job runs. `inputs` is called if the job has any.
pub fn fill(
    spool: &Spool,
    spec: &RunSpec,
    room: &Room,
    inputs: impl FnOnce() -> anyhow::Result<File>,
) -> anyhow::Result<()> {
    if spool.dir.join(STAGED_FILE).exists() {
        return Ok(());
    }
    let files = room.files();
    for (dir, mode) in [(&room.0, 0o755), (&files, 0o700), (&room.tmp(), 0o700)] {
        fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
        fs::set_permissions(dir, fs::Permissions::from_mode(mode))?;
    }
    if spec.payload.inputs.is_some() {
        archive::unpack(inputs()?, &files, true)?;
    }
    let mut staged = Staged::new();
    for entry in WalkDir::new(&room.0).min_depth(1) {
        let entry = entry?;
        if let Some(id) = spec.account() {
            std::os::unix::fs::lchown(entry.path(), Some(id), Some(id))?;
        }
        if let Ok(name) = entry.path().strip_prefix(&files) {
            staged.insert(
                name.to_string_lossy().into_owned(),
                stamp(&entry.path().symlink_metadata()?),
            );
        }
    }
    write_private(&spool.dir.join(STAGED_FILE), &serde_json::to_vec(&staged)?)
}

/// Where a site keeps the archive of inputs that all attempts of an array or a sweep share.
pub fn shared_inputs(spec: &RunSpec) -> Option<PathBuf> {
    let id = spec
        .payload
        .inputs
        .as_ref()
        .filter(|_| spec.order.array.is_some() || spec.order.lease.is_some())?;
    Some(
        spec.room
            .as_ref()?
            .0
            .with_file_name(SHARED_DIR)
            .join(blake3::hash(id.as_bytes()).to_hex().as_str()),
    )
}

/// Removes those that no attempt has needed for some hours.
pub fn drop_shared_inputs(work_dir: &Path) {
    for entry in fs::read_dir(work_dir.join(SHARED_DIR))
        .into_iter()
        .flatten()
        .flatten()
    {
        if is_older(&entry.path(), SHARED_KEPT) {
            fs::remove_file(entry.path()).ok();
        }
    }
}

pub fn is_older(path: &Path, age: Duration) -> bool {
    path.metadata()
        .and_then(|it| it.modified())
        .is_ok_and(|at| at.elapsed().is_ok_and(|its| its > age))
}

/// The archive of an attempt's inputs. `download` fills it, unless the site has kept it from another attempt.
pub fn inputs(
    spec: &RunSpec,
    room: &Room,
    download: impl FnOnce(&mut File) -> anyhow::Result<()>,
) -> anyhow::Result<File> {
    let shared = shared_inputs(spec);
    if let Some(kept) = shared.as_ref().and_then(|path| File::open(path).ok()) {
        return Ok(kept.set_modified(SystemTime::now()).map(|()| kept)?);
    }
    let mut inputs = tempfile::NamedTempFile::new_in(&room.0)?;
    download(inputs.as_file_mut())?;
    inputs.rewind()?;
    let Some(shared) = shared else {
        return Ok(inputs.into_file());
    };
    make_private_dir(&room.0.with_file_name(SHARED_DIR))?;
    inputs.as_file().sync_all()?;
    Ok(inputs.persist(shared)?)
}

/// Packs the files that the job's globs match, or else those that it made or changed.
pub fn stage_out(spool: &Spool, spec: &RunSpec, room: &Room, most: u64) -> anyhow::Result<Outputs> {
    let staged: Staged = read_json(&spool.dir.join(STAGED_FILE))?.unwrap_or_default();
    let globs = globs(&spec.payload.fetch)?;
    let files = room.files();
    let dir = Dir::open_ambient_dir(&files, ambient_authority())?;
    let mut packer = Packer::new(tempfile::tempfile_in(&room.0)?, most);
    let (mut packed, mut left_out) = (false, Vec::new());
    for entry in WalkDir::new(&files).sort_by_file_name() {
        let path = match &entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.path(),
            Err(error) => error.path().unwrap_or(&files),
        };
        let name = path.strip_prefix(&files)?;
        let wanted = match globs.is_empty() {
            true => {
                staged.get(&*name.to_string_lossy()).copied()
                    != path.symlink_metadata().ok().as_ref().map(stamp)
            }
            false => name.ancestors().any(|part| globs.is_match(part)),
        };
        if !wanted {
            continue;
        }
        // The directory handle follows no link that leads outside it.
        let plain = dir.metadata(name).is_ok_and(|found| found.is_file());
        match plain.then(|| dir.open(name).ok()).flatten() {
            Some(file) => packed = packer.add(name, file.into_std()).map(|()| true)?,
            None => left_out.push(name.display().to_string()),
        }
    }
    let note = match &left_out[..] {
        [] if packed || globs.is_empty() => None,
        [] => Some(format!(
            "no file matches `--fetch {}`",
            spec.payload.fetch.join(" ")
        )),
        names => Some(format!(
            "not returned, as no plain file inside the job's directory: {}",
            names[..names.len().min(5)].join(", ")
        )),
    };
    Ok(Outputs {
        archive: packed.then(|| packer.finish()).transpose()?,
        note,
    })
}

/// As in a shell, `*` stops at a slash and `**` does not.
pub fn globs(patterns: &[String]) -> anyhow::Result<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let plain = pattern.trim_start_matches("./").trim_end_matches('/');
        if pattern.starts_with('/') || plain.split('/').any(|part| part == "..") {
            anyhow::bail!("`{pattern}` leads outside the job's directory; name files inside it");
        }
        let plain = if matches!(plain, "" | ".") {
            "**"
        } else {
            plain
        };
        set.add(GlobBuilder::new(plain).literal_separator(true).build()?);
    }
    Ok(set.build()?)
}

/// Removes a job's directory, whatever modes the job gave its parts.
pub fn remove(room: &Path) {
    let mut dirs = vec![room.to_owned()];
    while let Some(dir) = dirs.pop() {
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o700)).ok();
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        dirs.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
    fs::remove_dir_all(room).ok();
}

fn stamp(found: &fs::Metadata) -> (u64, i64, i64) {
    (found.len(), found.mtime(), found.mtime_nsec())
}
