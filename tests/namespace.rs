//! Network namespaces, which need root.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::Command;

use rustix::thread::move_into_link_name_space;

use crate::grid::{Running, Said, until};

/// A network of its own, which lasts as long as its process.
pub struct Namespace(Running);

impl Namespace {
    pub fn new() -> Self {
        let mut command = Command::new("unshare");
        let holder = Self(Running(
            command.args(["--net", "sleep", "600"]).spawn().unwrap(),
        ));
        let name = format!("/proc/{}/comm", holder.id());
        until("the namespace is there", || {
            fs::read_to_string(&name).unwrap() == "sleep\n"
        });
        holder
    }

    pub fn id(&self) -> u32 {
        self.0.0.id()
    }

    /// Moves this thread there, with all that it starts from now on, and runs a script.
    pub fn enter(&self, script: &str) {
        move_into_link_name_space(
            File::open(format!("/proc/{}/ns/net", self.id()))
                .unwrap()
                .as_fd(),
            None,
        )
        .unwrap();
        Said::of(Command::new("sh").args(["-ec", script])).ok();
    }
}
