//! The release archive, as a new user unpacks it.

use std::process::Command;

use crate::grid::{Grid, Said};

#[test]
#[ignore = "needs Zig, binutils, patchelf, man, systemd-analyze, and glibc 2.17 in FEIRA_OLD_GLIBC"]
fn the_archive_runs_the_main_job_from_an_empty_home_on_glibc_2_17() {
    let grid = Grid::bare();
    let mut release = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/release"));
    let archive = Said::of(release.args(["--profile", "trial"]).arg(grid.path("dist"))).ok();
    assert!(archive.ends_with("-glibc2.17.tar.gz"), "{archive}");
    grid.said(&format!(
        "mkdir -p ~/.local && tar -xf '{archive}' -C ~/.local --strip-components=1"
    ))
    .ok();

    // From here on the program is loaded by the old system's own loader and libraries.
    let old = std::env::var("FEIRA_OLD_GLIBC").unwrap();
    grid.said(&format!(
        "patchelf --set-interpreter {old}/ld-2.17.so --force-rpath --set-rpath {old} ~/.local/bin/feira"
    ))
    .ok();
    let loaded = grid
        .said("LD_TRACE_LOADED_OBJECTS=1 ~/.local/bin/feira | grep libc.so")
        .ok();
    assert!(loaded.contains(&old), "{loaded}");

    let as_new = |line: &str| {
        grid.said(&format!(
            "unset FEIRA_HOME; PATH=~/.local/bin:/usr/bin:/bin; {line}"
        ))
    };
    // An engine's programs on the PATH would make `run` take this machine for a login node.
    as_new("mkdir few && ln -s /bin/echo /usr/bin/id few").ok();
    let ran =
        as_new("PATH=~/.local/bin:$PWD/few; feira run --time 1m --deadline 10m -- echo hello");
    as_new("feira down").ok();
    assert!(ran.err.contains("promise kept"), "{ran:?}");
    assert_eq!(ran.ok(), "hello");

    assert!(as_new("man feira-site-add").ok().contains("--owner"));
    let complete = ". ~/.local/share/bash-completion/completions/feira; COMP_WORDS=(feira doc); COMP_CWORD=1; \
        _feira feira doc feira; echo $COMPREPLY";
    assert_eq!(as_new(&format!("bash -c '{complete}'")).ok(), "doctor");
    // It exits 0 on a setting that it does not know, and says so.
    let units =
        "XDG_RUNTIME_DIR=$PWD systemd-analyze --user verify ~/.local/share/systemd/user/* 2>&1";
    let said = as_new(units).ok();
    assert!(!said.contains("feira-"), "{said}");
}

#[test]
fn units_start_only_on_the_host_that_first_started_them() {
    let grid = Grid::bare();
    for unit in [
        include_str!("../systemd/feira-agent.service"),
        include_str!("../systemd/feira-broker.service"),
    ] {
        let condition = unit
            .lines()
            .find_map(|line| line.strip_prefix("ExecCondition="))
            .unwrap();
        let on = |host| {
            condition
                .replace("%H", host)
                .replace("%h", "~")
                .replace("$$", "$")
                .replace("%%", "%")
        };
        assert_eq!(
            ["login1", "login2", "login1"].map(|host| grid.said(&on(host)).code),
            [0, 1, 0]
        );
    }
}
