//! The routes, their parameters and the fields of their JSON.

use std::collections::BTreeSet;

use serde_json::Value;

use super::snapshot;
use crate::grid::Grid;

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of a list, or else the one value.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|item| !item.is_null())
}

/// One line for each type and each value that `name` and its parts can have.
fn describe(name: &str, schema: &Value, lines: &mut BTreeSet<String>) {
    for kind in items(&schema["type"]).chain(items(&schema["$ref"])).filter(|kind| *kind != "null") {
        lines.insert(format!("{name}: {}", kind.as_str().unwrap().rsplit('/').next().unwrap()));
    }
    lines.extend(items(&schema["enum"]).map(|value| format!("{name} = {value}")));
    for (field, schema) in entries(&schema["properties"]) {
        describe(&format!("{name}.{field}"), schema, lines);
    }
    for item in items(&schema["items"]).chain(items(&schema["additionalProperties"])) {
        describe(&format!("{name}[]"), item, lines);
    }
    for part in items(&schema["oneOf"]).chain(items(&schema["allOf"])) {
        describe(name, part, lines);
    }
}

#[test]
fn nothing_is_removed_from_the_api() {
    let description = Grid::up("--no-site").api("/openapi.json");
    let mut lines = BTreeSet::new();
    for (path, methods) in entries(&description["paths"]) {
        for (method, operation) in entries(methods) {
            let route = format!("{path} {}", method.to_uppercase());
            for parameter in items(&operation["parameters"]).filter(|parameter| parameter["in"] != "path") {
                lines.insert(format!("{route} ?{}", parameter["name"].as_str().unwrap()));
            }
            for (way, body) in
                [("takes", &operation["requestBody"]), ("gives", &operation["responses"]["200"])]
            {
                for (format, content) in entries(&body["content"]) {
                    lines.extend((format != "application/json").then(|| format!("{route} {way} {format}")));
                    describe(&format!("{route} {way}"), &content["schema"], &mut lines);
                }
            }
            lines.insert(route);
        }
    }
    for (name, schema) in entries(&description["components"]["schemas"]) {
        describe(name, schema, &mut lines);
    }
    snapshot::check("api.txt", &lines);
}
