//! What a component says when its own state contradicts itself. Only simulations and tests ask.

/// A rule that should always hold, and does not.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it no longer holds that {0}")]
pub struct Broken(pub &'static str);

/// Fails with `rule` unless it `holds`.
pub(crate) fn ensure(holds: bool, rule: &'static str) -> Result<(), Broken> {
    if holds { Ok(()) } else { Err(Broken(rule)) }
}
