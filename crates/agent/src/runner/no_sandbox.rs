//! What takes the place of the sandbox off Linux, where no agent starts.

use crate::NEEDS_LINUX;
use crate::files::spool::Stranger;
use crate::files::workspace::Workspace;

pub fn check() -> anyhow::Result<()> {
    anyhow::bail!(NEEDS_LINUX)
}

pub fn enter(_stranger: &Stranger, _room: &Workspace, _: &std::path::Path) -> anyhow::Result<()> {
    check()
}
