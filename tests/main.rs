//! The `feira` program, used as people use it.

mod grid;
mod lending;
mod local;
mod members;
mod recovery;
mod refusals;
mod slurm;
