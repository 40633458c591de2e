//! The `feira` program, used as people use it.

mod compatibility;
mod dashboard;
mod directives;
mod doctor;
mod drivers;
mod faults;
mod grid;
mod guards;
mod history;
mod http;
mod install;
mod lab;
mod lending;
mod local;
mod machines;
mod market;
mod members;
mod monitor;
mod namespace;
mod operations;
mod pools;
mod refusals;
mod signature;
mod slurm;
mod sweep;
mod workflows;
