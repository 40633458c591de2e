//! What one release owes to the next: its store, its interface, and its agents.

mod api;
mod releases;
mod stores;
