//! Giving a job namespaces of its own, with no privilege: mounts, processes, IPC and a network.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, ensure};
use nix::sched::{CloneFlags, unshare};
use rustix::io::Errno;
use rustix::net::{AddressFamily, SendFlags, SocketType};
use rustix::process::{DumpableBehavior, WaitOptions, getegid, geteuid};
use rustix::thread::{self as rights, CapabilitySet, CapabilitySets};

use super::mounts;
use super::view::View;
use crate::runner::supervisor::CAUGHT;

/// How often the first process looks for orphans that have ended.
const REAPING: Duration = Duration::from_millis(200);

/// Moves this process into a new root, and has those that it starts from now on see only each
/// other. It must have one thread.
pub fn enter(view: &View, has_network: bool) -> anyhow::Result<()> {
    let sockets = mounts::bound_sockets();
    let (user, group) = (geteuid(), getegid());
    let mut own = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWIPC;
    own.set(CloneFlags::CLONE_NEWNET, !has_network);
    own.set(CloneFlags::CLONE_NEWUSER, !user.is_root());
    unshare(own).context("cannot make namespaces")?;

    if !user.is_root() {
        keep_ids(user.as_raw(), group.as_raw()).context("cannot use a user namespace")?;
    }
    if !has_network {
        raise_loopback().context("cannot give it a loopback of its own")?;
    }

    let root = mounts::lay_out(view, &sockets).context("cannot lay out its files")?;
    start_init(&root)?;
    mounts::pivot_to(&root).context("cannot change its root")?;
    std::env::set_current_dir(&view.task_dir)?;

    // A root agent's task gives up its rights when it becomes `nobody`.
    if !user.is_root() {
        drop_rights()?;
    }
    Ok(outlast_signals()?)
}

/// Is the first process in the namespaces: mounts their `/proc`, and reaps orphans until the task
/// has ended and none is left. If it is killed, the kernel kills them all.
pub fn be_init(root: &Path) -> anyhow::Result<u8> {
    mounts::mount_proc(root)?;
    drop_rights()?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    io::stdout().write_all(b"\n")?;

    thread::spawn(|| {
        loop {
            while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
            thread::sleep(REAPING);
        }
    });
    io::copy(&mut io::stdin(), &mut io::sink())?;
    while !matches!(
        rustix::process::wait(WaitOptions::empty()),
        Err(Errno::CHILD)
    ) {}
    Ok(0)
}

fn keep_ids(user: u32, group: u32) -> io::Result<()> {
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
}

/// Sends netlink's request to bring the first interface up, which in a new network is `lo`.
fn raise_loopback() -> io::Result<()> {
    let (length, index, is_up) = (32_u32, 1_i32, libc::IFF_UP as u32);
    let request = [
        &length.to_ne_bytes()[..],
        &libc::RTM_NEWLINK.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        // The sequence number, the sender, the address family and the kind of device.
        &[0; 12],
        &index.to_ne_bytes(),
        // The new flags, and which of them count.
        &is_up.to_ne_bytes(),
        &is_up.to_ne_bytes(),
    ];
    let socket = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
    rustix::net::send(socket, &request.concat(), SendFlags::empty())?;
    Ok(())
}

/// Only a process inside a namespace can mount its `/proc`, so the first is lent the right to.
fn start_init(root: &Path) -> anyhow::Result<()> {
    let lent = CapabilitySet::SYS_ADMIN;
    rights::set_capabilities(
        None,
        CapabilitySets {
            inheritable: lent,
            ..rights::capabilities(None)?
        },
    )?;
    rights::configure_capability_in_ambient_set(lent, true)?;

    let mut command = Command::new("/proc/self/exe");
    command
        .args(["runner", "--init"])
        .arg(root)
        .env_clear()
        .current_dir("/");
    let mut init = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    rights::clear_ambient_capability_set()?;

    let is_ready = init
        .stdout
        .take()
        .is_some_and(|mut words| words.read_exact(&mut [0]).is_ok());
    ensure!(is_ready, "cannot give it a `/proc` of its own");
    // Its input closes only when this process ends, which tells it that the task has.
    std::mem::forget(init);
    Ok(())
}

fn drop_rights() -> io::Result<()> {
    let none = CapabilitySet::empty();
    Ok(rights::set_capabilities(
        None,
        CapabilitySets {
            effective: none,
            permitted: none,
            inheritable: none,
        },
    )?)
}

/// A signal to the task's group is for the task, and this process must stay to tell how it ended.
fn outlast_signals() -> io::Result<()> {
    let unread = Arc::default();
    CAUGHT
        .into_iter()
        .try_for_each(|signal| signal_hook::flag::register(signal, Arc::clone(&unread)).map(drop))
}
