//! Today's API against the description that each release served: what a program could send then is
//! still taken, and what it could read is still there. Schemas are compared by their structure,
//! whatever their names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use serde_json::{Value, json};

use crate::grid::Grid;

/// How the facts begin that have changed under a new protocol number, by which an older agent is
/// told to upgrade.
const ENDED_BY_A_PROTOCOL: [&str; 5] = [
    "GET /api/v1/agent/attempts/{id}/inputs gives application/x-tar",
    "POST /api/v1/agent/orders gives application/json.start[].order.expires_at",
    "POST /api/v1/agent/attempts/{id}/outputs takes application/octet-stream",
    "POST /api/v1/agent/orders gives application/json.start[].order.resources.cpus is never null",
    "POST /api/v1/agent/orders gives application/json.start[].order.resources.ntasks is never null",
];

/// Which way a body goes.
#[derive(Clone, Copy, PartialEq)]
enum Way {
    Takes,
    Gives,
}

/// What a description says, as one line for each fact about a route or a field.
#[derive(Default)]
struct Facts {
    /// What a program may rely on. None of these may go.
    guarantees: BTreeSet<String>,
    /// The fields that a request must have, each with its parent. No parent that was there may get
    /// a new one.
    demands: BTreeSet<(String, String)>,
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

/// The items of a list, or else the one value.
fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter(|item| !item.is_null())
}

fn resolved<'a>(schema: &'a Value, description: &'a Value) -> &'a Value {
    schema["$ref"]
        .as_str()
        .map_or(schema, |target| description.pointer(&target[1..]).unwrap())
}

fn is_nullable(schema: &Value, description: &Value) -> bool {
    let schema = resolved(schema, description);
    items(&schema["type"]).any(|kind| kind == "null")
        || items(&schema["oneOf"]).any(|choice| is_nullable(choice, description))
}

impl Facts {
    fn of(description: &Value) -> Self {
        let mut facts = Self::default();
        for (path, methods) in entries(&description["paths"]) {
            for (method, operation) in entries(methods) {
                facts.add_route(
                    &format!("{} {path}", method.to_uppercase()),
                    operation,
                    description,
                );
            }
        }
        facts
    }

    fn add_route(&mut self, route: &str, operation: &Value, description: &Value) {
        self.guarantees.insert(route.to_owned());
        for parameter in
            items(&operation["parameters"]).filter(|parameter| parameter["in"] != "path")
        {
            let name = format!("{route} ?{}", parameter["name"].as_str().unwrap());
            if parameter["required"] == true {
                self.demands.insert((route.to_owned(), name.clone()));
            }
            self.guarantees.insert(name);
        }

        let bodies = [
            (Way::Takes, "takes", &operation["requestBody"]),
            (Way::Gives, "gives", &operation["responses"]["200"]),
        ];
        for (way, verb, body) in bodies {
            for (format, content) in entries(&body["content"]) {
                self.add_value(
                    &format!("{route} {verb} {format}"),
                    &content["schema"],
                    way,
                    description,
                );
            }
        }
    }

    fn add_value(&mut self, name: &str, schema: &Value, way: Way, description: &Value) {
        self.guarantees.insert(name.to_owned());
        match (way, is_nullable(schema, description)) {
            (Way::Takes, true) => _ = self.guarantees.insert(format!("{name} may be null")),
            (Way::Gives, false) => _ = self.guarantees.insert(format!("{name} is never null")),
            _ => {}
        }
        self.add_structure(name, schema, way, description);
    }

    fn add_structure(&mut self, name: &str, schema: &Value, way: Way, description: &Value) {
        let schema = resolved(schema, description);
        let kinds = items(&schema["type"]).filter(|kind| *kind != "null");
        self.guarantees
            .extend(kinds.map(|kind| format!("{name} is {kind}")));
        self.guarantees
            .extend(items(&schema["enum"]).map(|value| format!("{name} = {value}")));

        for (field, of_the_field) in entries(&schema["properties"]) {
            let path = format!("{name}.{field}");
            match (
                way,
                items(&schema["required"]).any(|required| required == field),
            ) {
                (Way::Gives, true) => _ = self.guarantees.insert(format!("{path} is always there")),
                (Way::Takes, true) => _ = self.demands.insert((name.to_owned(), path.clone())),
                (Way::Takes, false) => {
                    _ = self.guarantees.insert(format!("{path} may be left out"))
                }
                (Way::Gives, false) => {}
            }
            self.add_value(&path, of_the_field, way, description);
        }
        // `additionalProperties` is the schema of a map's values, or else says whether there are
        // any.
        let values = items(&schema["additionalProperties"]).filter(|values| values.is_object());
        for item in items(&schema["items"]).chain(values) {
            self.add_value(&format!("{name}[]"), item, way, description);
        }
        for part in items(&schema["oneOf"]).chain(items(&schema["allOf"])) {
            self.add_structure(name, part, way, description);
        }
    }
}

/// Each way in which a program that was written against `old` could fail against `new`.
fn breaches(old: &Value, new: &Value) -> Vec<String> {
    let (old, new) = (Facts::of(old), Facts::of(new));
    let gone = old
        .guarantees
        .difference(&new.guarantees)
        .filter(|fact| {
            !ENDED_BY_A_PROTOCOL
                .iter()
                .any(|ended| fact.starts_with(ended))
        })
        .map(|fact| format!("no longer true: {fact}"));
    let added = new
        .demands
        .difference(&old.demands)
        .filter(|(parent, _)| old.guarantees.contains(parent));

    gone.chain(added.map(|(_, field)| format!("newly required: {field}")))
        .collect()
}

/// With `FEIRA_RECORD` set, it also records the description of a release that has none yet.
#[test]
fn nothing_is_removed_from_the_api() {
    let today = Grid::up("--no-site").api("/openapi.json");
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compatibility/apis");
    if std::env::var_os("FEIRA_RECORD").is_some() {
        let file = File::create_new(dir.join(concat!(env!("CARGO_PKG_VERSION"), ".json")));
        serde_json::to_writer(file.expect("a release is recorded once"), &today).unwrap();
    }

    let releases = Vec::from_iter(
        fs::read_dir(dir)
            .unwrap()
            .map(|entry| entry.unwrap().path()),
    );
    assert!(!releases.is_empty());
    for release in releases {
        let released = serde_json::from_slice(&fs::read(&release).unwrap()).unwrap();
        let found = breaches(&released, &today);
        assert!(
            found.is_empty(),
            "against {}: {found:#?}",
            release.display()
        );
    }
}

#[test]
fn weaker_answers_and_stricter_requests_are_breaches_and_new_names_are_not() {
    let api = |name: &str, fields: Value, required: Value| {
        let body = json!({"content": {"json": {"schema": {"$ref": format!("#/components/schemas/{name}")}}}});
        json!({
            "paths": {"/jobs": {"post": {"requestBody": body, "responses": {"200": body}}}},
            "components": {"schemas": {name: {"type": "object", "properties": fields, "required": required}}},
        })
    };
    let (number, nullable) = (
        json!({"type": "integer"}),
        json!({"type": ["integer", "null"]}),
    );
    let old = api("Job", json!({"id": number}), json!(["id"]));
    let found = |new| breaches(&old, &new).join("; ");

    assert_eq!(
        found(api(
            "Task",
            json!({"id": number, "age": number}),
            json!(["id"])
        )),
        ""
    );
    assert_eq!(
        found(api("Job", json!({"id": nullable}), json!(["id"]))),
        "no longer true: POST /jobs gives json.id is never null"
    );
    assert_eq!(
        found(api("Job", json!({"id": number}), json!([]))),
        "no longer true: POST /jobs gives json.id is always there"
    );
    assert_eq!(
        found(api(
            "Job",
            json!({"id": number, "age": number}),
            json!(["id", "age"])
        )),
        "newly required: POST /jobs takes json.age"
    );
}
