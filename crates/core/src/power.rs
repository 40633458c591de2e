//! How much a machine can do for one kind of application.
