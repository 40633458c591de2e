//! An interface as sorted lines, which a release may add to and never take from.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

/// Fails if a recorded line is not among today's. With `FEIRA_RECORD` set, it then records the new
/// ones.
pub fn check(name: &str, today: &BTreeSet<String>) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/compatibility")
        .join(name);
    let recorded = fs::read_to_string(&path).unwrap();
    let removed = Vec::from_iter(recorded.lines().filter(|line| !today.contains(*line)));
    assert!(
        removed.is_empty(),
        "an earlier release had these, so they must stay: {removed:#?}"
    );
    if std::env::var_os("FEIRA_RECORD").is_some() {
        fs::write(
            path,
            String::from_iter(today.iter().map(|line| format!("{line}\n"))),
        )
        .unwrap();
    } else {
        assert!(!recorded.is_empty(), "{name} is empty");
    }
}
