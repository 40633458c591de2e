//! Reading the orders of a broker that may be of a later release.

use feira_api::fields;
use feira_api::wire::{Assignment, Orders, VERSION};
use serde::Deserialize;
use serde_json::Value;

/// [`Orders`], with each order still unread, so that one that cannot be read holds up no other.
#[derive(Deserialize)]
pub struct RawOrders {
    #[serde(default)]
    pub start: Vec<Value>,
    #[serde(flatten)]
    pub orders: Orders,
}

/// What a job runs and asks for must be understood whole, so an unknown field there passes only if
/// the job does not use it. One that stands directly in the order is the broker's own business.
pub fn read(sent: &Value) -> Result<Assignment, String> {
    let refusal = |cause: &str| {
        format!(
            "its agent is Feira {VERSION} and cannot read the order ({cause}); upgrade the agent"
        )
    };
    let mut unknown = Vec::new();
    let work = serde_ignored::deserialize(sent, |path| unknown.push(fields::names(&path)));
    let work = work.map_err(|error| refusal(&error.to_string()))?;

    let is_the_jobs = |path: &[String]| path.len() > 2 || path.len() == 2 && path[0] == "payload";
    let mut used = unknown
        .iter()
        .filter(|path| is_the_jobs(path) && !field_at(sent, path).is_some_and(is_unused));
    match used.find_map(|path| path.last()) {
        Some(name) => Err(refusal(&format!("unknown field `{name}`"))),
        None => Ok(work),
    }
}

/// A path leaves out the name of an enum's variant, which JSON has as an object's only key.
fn field_at<'a>(value: &'a Value, path: &[String]) -> Option<&'a Value> {
    let Some((name, rest)) = path.split_first() else {
        return Some(value);
    };
    match value {
        Value::Array(items) => field_at(items.get(name.parse::<usize>().ok()?)?, rest),
        Value::Object(fields) => match fields.get(name) {
            Some(field) => field_at(field, rest),
            None => field_at(fields.values().next()?, path),
        },
        _ => None,
    }
}

fn is_unused(field: &Value) -> bool {
    match field {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        field => matches!(field, Value::Null | Value::Bool(false)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn field_is_found_through_a_list_and_an_enums_variant() {
        let sent = json!({"program": {"script": {"args": [{"quoted": false}]}}});
        let path = ["program", "args", "0", "quoted"].map(String::from);

        assert_eq!(field_at(&sent, &path), Some(&json!(false)));
        assert_eq!(field_at(&sent, &["colour".into()]), None);
    }
}
