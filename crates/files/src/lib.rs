//! Files by content: reading them from a disk, and moving them between a user, the broker and a
//! site. A transfer sends only what the other side lacks, compressed, and goes on where it was cut.
//!
//! Internal to Feira: nothing here is a stable interface.

pub mod archive;
pub mod bundle;
pub mod destination;
pub mod entry;
pub mod inputs;
pub mod partial;
pub mod patterns;
pub mod transfer;
