//! This machine.

use super::{Engine, suite};

pub fn engine() -> Engine {
    Engine {
        driver: "local",
        options: "--cpus 8",
        filling: "--cpus 8",
        ..Engine::default()
    }
}

#[test]
fn passes_the_suite() {
    suite::check(&engine());
}
