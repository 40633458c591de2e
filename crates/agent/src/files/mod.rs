//! An attempt's files: its spool, its inputs and outputs, and their way to a machine with no shared filesystem.

pub mod archive;
pub(crate) mod disk;
pub(crate) mod spool;
pub(crate) mod staging;
pub(crate) mod travel;
