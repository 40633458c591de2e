//! What takes the place of the sandbox off Linux, where no agent starts.

use crate::NEEDS_LINUX;
use crate::files::spool::{Room, Stranger};

pub fn check() -> anyhow::Result<()> {
    anyhow::bail!(NEEDS_LINUX)
}

pub fn enter(_stranger: &Stranger, _room: &Room) -> anyhow::Result<()> {
    check()
}
