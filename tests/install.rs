//! The release archive, as a new user unpacks it.

use crate::grid::Grid;

#[test]
#[ignore = "needs binutils, man and systemd-analyze"]
fn the_archive_runs_the_main_job_from_an_empty_home() {
    let grid = Grid::bare();
    let (checkout, program) = (env!("CARGO_MANIFEST_DIR"), env!("CARGO_BIN_EXE_feira"));
    let archive = grid.said(&format!("'{checkout}/scripts/release' --binary '{program}' dist")).ok();
    assert!(archive.contains("-glibc2."), "{archive}");
    grid.said(&format!("mkdir -p ~/.local && tar -xf '{archive}' -C ~/.local --strip-components=1")).ok();

    let as_new =
        |line: &str| grid.said(&format!("unset FEIRA_HOME; PATH=~/.local/bin:/usr/bin:/bin; {line}"));
    // An engine's programs on the PATH would make `run` take this machine for a login node.
    as_new("mkdir few && ln -s /bin/echo /usr/bin/id few").ok();
    let ran = as_new("PATH=~/.local/bin:$PWD/few; feira run --time 1m --deadline 10m -- echo hello");
    as_new("feira down").ok();
    assert!(ran.err.contains("promise kept"), "{ran:?}");
    assert_eq!(ran.ok(), "hello");

    assert!(as_new("man feira-site-add").ok().contains("--owner"));
    let complete = ". ~/.local/share/bash-completion/completions/feira; COMP_WORDS=(feira doc); COMP_CWORD=1; \
        _feira feira doc feira; echo $COMPREPLY";
    assert_eq!(as_new(&format!("bash -c '{complete}'")).ok(), "doctor");
    // It exits 0 on a setting that it does not know, and says so.
    let units = "XDG_RUNTIME_DIR=$PWD systemd-analyze --user verify ~/.local/share/systemd/user/* 2>&1";
    let said = as_new(units).ok();
    assert!(!said.contains("feira-"), "{said}");
}
