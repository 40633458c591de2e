//! The confinement of a stranger's job: Landlock for files and signals, seccomp for Unix sockets.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::files::spool::Stranger;
use crate::files::workspace::Workspace;

/// The first Landlock that confines signals, from Linux 6.12.
const LANDLOCK: ABI = ABI::V6;

const READABLE: [&str; 14] = [
    "/bin",
    "/cvmfs",
    "/etc",
    "/gnu",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix",
    "/opt",
    "/proc",
    "/run/systemd/resolve",
    "/sbin",
    "/sys",
    "/usr",
];
const DEVICES: [&str; 8] = [
    "null", "zero", "full", "random", "urandom", "nvidia", "dri", "kfd",
];
/// The bit by which x86-64 selects its second table of system calls.
const X32: i64 = 0x4000_0000;

/// Fails unless this machine can confine a job.
pub fn check() -> anyhow::Result<()> {
    ruleset().and_then(|_| filter()).map(drop)
}

/// Confines this process and all that it starts, for good.
pub fn enter(stranger: &Stranger, workspace: &Workspace, task_dir: &Path) -> anyhow::Result<()> {
    let hidden: Vec<PathBuf> = stranger
        .hidden
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let mut readable = vec![workspace.0.clone()];
    for path in READABLE
        .iter()
        .map(Path::new)
        .chain(stranger.shared.iter().map(PathBuf::as_path))
    {
        if let Ok(path) = path.canonicalize() {
            around(path, &hidden, &mut readable);
        }
    }
    let devices = fs::read_dir("/dev")?.flatten();
    let devices = devices.filter(|entry| {
        DEVICES
            .iter()
            .any(|name| entry.file_name().to_string_lossy().starts_with(name))
    });
    let using = AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::ReadDir | AccessFs::IoctlDev;
    let writing = AccessFs::from_all(LANDLOCK) & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    ruleset()?
        .set_compatibility(CompatLevel::BestEffort)
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(LANDLOCK)))?
        .add_rules(path_beneath_rules(devices.map(|entry| entry.path()), using))?
        .add_rules(path_beneath_rules([task_dir, &workspace.tmp()], writing))?
        .set_compatibility(CompatLevel::HardRequirement)
        .restrict_self()?;
    Ok(seccompiler::apply_filter(&filter()?)?)
}

/// Landlock can only allow, so a directory that holds a hidden one is allowed part by part.
fn around(path: PathBuf, hidden: &[PathBuf], allowed: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        allowed.push(path);
    } else if !hidden.contains(&path) {
        for entry in fs::read_dir(&path)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| !entry.path().is_symlink())
        {
            around(entry.path(), hidden, allowed);
        }
    }
}

fn ruleset() -> anyhow::Result<RulesetCreated> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let made = strict
        .handle_access(AccessFs::from_all(LANDLOCK))
        .and_then(|rules| rules.scope(Scope::from_all(LANDLOCK))?.create());
    made.ok().with_context(|| {
        format!(
            "{} cannot sandbox a stranger's job, which needs Linux 6.12 with Landlock; \
             the site's owner can waive that with `--no-sandbox`",
            feira_api::host::host_name()
        )
    })
}

fn filter() -> anyhow::Result<BpfProgram> {
    let when = |argument, test, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            test,
            value as u64,
        )?])
    };
    let mut denied = BTreeMap::from([
        (libc::SYS_socket, vec![when(0, Eq, libc::AF_UNIX)?]),
        // A datagram pair can send to any socket by its path.
        (
            libc::SYS_socketpair,
            vec![
                when(1, MaskedEq(0xf), libc::SOCK_DGRAM)?,
                when(1, MaskedEq(0xf), libc::SOCK_RAW)?,
            ],
        ),
        // A ring opens sockets without the call above.
        (libc::SYS_io_uring_setup, Vec::new()),
        // A lowered limit would kill another process as a signal does.
        (libc::SYS_prlimit64, vec![when(0, Ne, 0)?]),
        // The keyring holds the owner's Kerberos tickets.
        (libc::SYS_keyctl, Vec::new()),
        (libc::SYS_add_key, Vec::new()),
        (libc::SYS_request_key, Vec::new()),
    ]);
    if cfg!(target_arch = "x86_64") {
        denied.extend(
            denied
                .clone()
                .into_keys()
                .map(|call| (call | X32, Vec::new())),
        );
    }
    let refuse = SeccompAction::Errno(libc::EACCES as u32);
    Ok(SeccompFilter::new(
        denied,
        SeccompAction::Allow,
        refuse,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()?)
}
