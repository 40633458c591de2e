//! A portable attempt on a machine that shares no filesystem with its agent. The engine carries one directory of
//! the spool out, and another back. Results come back with the outputs, so no task counts whose files were lost.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::Context;
use feira_api::host::{read_json, write_private};
use serde::{Deserialize, Serialize};

use crate::files::spool::{PLAIN_PATH, Room, RunSpec, Spool};
use crate::files::staging::{self, Outputs};

pub const OUT: &str = "out";
pub const BACK: &str = "back";
const TICKET: &str = "ticket.json";
const MANIFEST: &str = "manifest.json";
const INPUTS: &str = "inputs.tar";
const OUTPUTS: &str = "outputs.tar";

/// What the runner needs beside its spec.
#[derive(Serialize, Deserialize)]
struct Ticket {
    token: String,
    files_bytes: u64,
}

/// What comes back. The engine writes its files in place and in any order, so their sizes tell when all are there.
#[derive(Serialize, Deserialize)]
struct Manifest {
    sizes: BTreeMap<String, u64>,
    note: Option<String>,
}

/// An attempt in its machine's scratch directory.
pub struct Visit {
    pub spool: Spool,
    pub spec: RunSpec,
    files_bytes: u64,
}

/// An attempt's files, all of which have come back.
pub struct Returned {
    pub spool: Spool,
    note: Option<String>,
}

pub fn is_packed(dir: &Path) -> bool {
    dir.join(OUT).join(TICKET).exists()
}

/// Does nothing if the attempt has been packed before.
pub fn pack(
    spool: &Spool,
    spec: &RunSpec,
    room: &Room,
    files_bytes: u64,
    inputs: impl FnOnce() -> anyhow::Result<File>,
) -> anyhow::Result<()> {
    if is_packed(&spool.dir) {
        return Ok(());
    }
    let out = Spool {
        dir: spool.dir.join(OUT),
    };
    // The agent's environment is of no use there, and may hold secrets.
    let mut light = spool.spec()?.context("the attempt is over")?;
    (light.site_env, light.payload.origin) = (BTreeMap::new(), None);
    out.write_spec(&light)?;
    fs::create_dir_all(spool.dir.join(BACK))?;
    for (place, path) in spec.preludes.iter().enumerate() {
        fs::copy(path, out.dir.join(prelude(place)))
            .with_context(|| format!("cannot read the prelude {}", path.display()))?;
    }
    if spec.payload.inputs.is_some() {
        fs::create_dir_all(&room.0)?;
        io::copy(&mut inputs()?, &mut File::create(out.dir.join(INPUTS))?)?;
    }
    let ticket = Ticket {
        token: spool.token(),
        files_bytes,
    };
    write_private(&out.dir.join(TICKET), &serde_json::to_vec(&ticket)?)
}

impl Visit {
    /// Makes a spool and a room beside the directory that came.
    pub fn unpack(out: &Path) -> anyhow::Result<Self> {
        let out = std::path::absolute(out)?;
        let Ticket { token, files_bytes } =
            read_json(&out.join(TICKET))?.context("its files have not come")?;
        let spool = Spool {
            dir: out.with_file_name(token),
        };
        fs::rename(&out, &spool.dir)?;
        let mut spec = spool.spec()?.context("its spec has not come")?;
        let room = Room(out.with_file_name("room"));
        spec.preludes = (0..spec.preludes.len())
            .map(|place| spool.dir.join(prelude(place)))
            .collect();
        spec.site_env
            .insert("HOME".into(), room.tmp().to_string_lossy().into_owned());
        spec.site_env.insert("PATH".into(), PLAIN_PATH.into());
        // The scratch directory holds the key to the agent's files.
        if let Some(stranger) = &mut spec.stranger {
            stranger.hidden.extend(out.parent().map(Path::to_owned));
        }
        let inputs = spool.dir.join(INPUTS);
        staging::fill(&spool, &spec, &room, || Ok(File::open(&inputs)?))?;
        fs::remove_file(inputs).ok();
        spec.room = Some(room);
        spool.write_spec(&spec)?;
        Ok(Self {
            spool,
            spec,
            files_bytes,
        })
    }

    /// Puts the log, the results, the ending and the outputs where the engine takes them from.
    pub fn send_back(&self) -> anyhow::Result<()> {
        let Self { spool, spec, .. } = self;
        let room = spec.room.as_ref().context("the job has no directory")?;
        let Outputs { archive, note } = staging::stage_out(spool, spec, room, self.files_bytes)
            .unwrap_or_else(|error| Outputs {
                archive: None,
                note: Some(format!("its outputs are lost: {error:#}")),
            });
        let back = spool.dir.with_file_name(BACK);
        if let Some(mut archive) = archive {
            io::copy(&mut archive, &mut File::create(back.join(OUTPUTS))?)?;
        }
        for path in spool.reported_paths().iter().filter(|path| path.exists()) {
            fs::rename(path, back.join(path.strip_prefix(&spool.dir)?))?;
        }
        let mut sizes = BTreeMap::new();
        for entry in fs::read_dir(&back)? {
            let entry = entry?;
            sizes.insert(
                entry.file_name().to_string_lossy().into_owned(),
                entry.metadata()?.len(),
            );
        }
        write_private(
            &back.join(MANIFEST),
            &serde_json::to_vec(&Manifest { sizes, note })?,
        )
    }
}

impl Returned {
    pub fn find(spool: &Spool) -> Option<Self> {
        let dir = spool.dir.join(BACK);
        let Manifest { sizes, note } = read_json(&dir.join(MANIFEST)).ok()??;
        let is_whole = |(name, size): (&String, &u64)| {
            dir.join(name).metadata().is_ok_and(|it| it.len() == *size)
        };
        sizes.iter().all(is_whole).then_some(Self {
            spool: Spool { dir },
            note,
        })
    }

    pub fn outputs(&self) -> io::Result<Outputs> {
        let path = self.spool.dir.join(OUTPUTS);
        Ok(Outputs {
            archive: path.exists().then(|| File::open(path)).transpose()?,
            note: self.note.clone(),
        })
    }
}

fn prelude(place: usize) -> String {
    format!("prelude-{place}")
}
