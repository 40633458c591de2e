//! The commands that show machines: their readings, links, pools and signatures.

pub mod pools;
pub mod readings;
pub mod signature;
