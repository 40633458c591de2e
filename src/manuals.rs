//! `feira completions` and `feira manuals`, which are made of the same text as `--help`.

use std::path::Path;

use anyhow::Context;
use clap_complete::Shell;

use crate::failure::Exit;
use crate::output;

pub fn completions(mut program: clap::Command, shell: Shell) -> anyhow::Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "feira", &mut script);
    output::write(&script).map(|()| Exit::DONE)
}

pub fn write(program: clap::Command, dir: &Path) -> anyhow::Result<Exit> {
    let written =
        std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(program, dir));
    written
        .with_context(|| format!("cannot write in {}", dir.display()))
        .map(|()| Exit::DONE)
}
