//! Reading the orders of a broker that may be of a later release.

use feira_api::wire::{Orders, VERSION, Work};
use serde::Deserialize;
use serde_json::Value;

/// [`Orders`], with each order still unread, so that one that cannot be read holds up no other.
#[derive(Deserialize)]
pub struct Heard {
    #[serde(default)]
    pub start: Vec<Value>,
    #[serde(flatten)]
    pub orders: Orders,
}

/// What a job runs and asks for must be understood whole, so an unknown field there passes only if the
/// job does not use it.
pub fn read(sent: &mut Value) -> Result<Work, String> {
    loop {
        let words = match Work::deserialize(&*sent) {
            Ok(work) => return Ok(work),
            Err(error) => error.to_string(),
        };
        let field = words
            .strip_prefix("unknown field `")
            .and_then(|rest| rest.split('`').next());
        if !field.is_some_and(|field| drop_unused(sent, field)) {
            let cause = words.split(", expected").next().unwrap_or_default();
            return Err(format!(
                "its agent is Feira {VERSION} and cannot read the order ({cause}); upgrade the agent"
            ));
        }
    }
}

/// Removes one field of this name that is null, false or empty. False if there is none.
fn drop_unused(value: &mut Value, name: &str) -> bool {
    let Value::Object(fields) = value else {
        return false;
    };
    let is_unused = fields.get(name).is_some_and(|field| match field {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        field => matches!(field, Value::Null | Value::Bool(false)),
    });
    is_unused && fields.remove(name).is_some()
        || fields.values_mut().any(|field| drop_unused(field, name))
}
