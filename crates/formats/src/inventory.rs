//! Inventories: one machine a row.
