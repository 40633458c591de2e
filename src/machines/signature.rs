//! `feira signature`.

use crate::failure::Exit;
use crate::output::Format;

#[derive(clap::Args)]
pub struct Wanted {}

pub fn show(_: Wanted, _: Format) -> anyhow::Result<Exit> {
    anyhow::bail!("not built yet")
}
