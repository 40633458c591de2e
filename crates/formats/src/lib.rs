//! Readers and writers of outside text. They start no process and open no connection.
//!
//! Internal to Feira: nothing here is a stable interface.
