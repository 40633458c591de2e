//! What the broker withstands: callers in the wrong role, sites that lie, input past its limits,
//! and floods.

mod dishonest;
mod floods;
mod limits;
mod roles;
mod schema;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use feira_api::wire::Remainder;
use feira_files::bundle;
use feira_files::entry::content_of_bytes;
use serde_json::{Value, json};

use crate::grid::{Grid, Said};
use crate::http::Reply;

/// Whoever has a token, or none if it is empty.
#[derive(Clone)]
struct Caller<'a> {
    grid: &'a Grid,
    token: String,
}

impl<'a> Caller<'a> {
    fn admin(grid: &'a Grid) -> Self {
        Self {
            grid,
            token: grid.login("token"),
        }
    }

    /// With 1,000 credits.
    fn user(grid: &'a Grid, name: &str) -> Self {
        let user = Self::admin(grid).add("/users", json!({"name": name}));
        Self::admin(grid).post("/credits/grant", json!({"to": name, "amount": "1000"}));
        user
    }

    /// Adds a user, site or room.
    fn add(&self, path: &str, body: Value) -> Self {
        Self {
            grid: self.grid,
            token: self.post(path, body)["token"].as_str().unwrap().to_owned(),
        }
    }

    /// Adds a site that asks a credit for a CPU-second, and acts as its agent. It runs nothing.
    fn site(&self, name: &str) -> Self {
        let site = Self {
            grid: self.grid,
            token: self
                .grid
                .as_user(&self.token, &format!("site add {name} --price 3600"))
                .ok(),
        };
        site.post(
            "/agent/join",
            json!({"instance": "mock", "release": feira_api::wire::Release::this()}),
        );
        site.post("/agent/schedule", site_report());
        site
    }

    /// The orders of a site that has nothing in hand.
    fn orders(&self) -> Value {
        self.post(
            "/agent/orders",
            json!({"instance": "mock", "attempts": [], "cancelling": [], "wait": false}),
        )
    }

    /// Sends some bytes to a route that takes contents.
    fn upload(&self, route: &str, bytes: &'static str) -> Result<Value, feira_api::Error> {
        let content = content_of_bytes(bytes.as_bytes());
        let bundle = bundle::pack(vec![Remainder { content, offset: 0 }], move |_| {
            Ok(Box::new(bytes.as_bytes()))
        });
        feira_api::Client::new(&self.grid.login("url"), &self.token)?
            .send_stream(route, bundle.unwrap())
    }

    fn header(&self) -> String {
        if self.token.is_empty() {
            String::new()
        } else {
            format!("Authorization: Bearer {}", self.token)
        }
    }

    /// `line` is the method and the whole path.
    fn send(&self, line: &str, body: &str) -> Reply {
        Reply::of(
            self.grid,
            line,
            &[&self.header(), "Content-Type: application/json"],
            body,
        )
    }

    /// Opens a connection and sends the head of a request.
    fn begin(&self, line: &str, length: usize) -> TcpStream {
        let mut connection = TcpStream::connect(self.grid.address()).unwrap();
        connection
            .write_all(self.head(line, length).as_bytes())
            .unwrap();
        connection
    }

    fn head(&self, line: &str, length: usize) -> String {
        format!(
            "{line} HTTP/1.1\r\nHost: feira\r\n{}\r\nContent-Length: {length}\r\n\r\n",
            self.header()
        )
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        json_of(&self.send(&format!("GET /api/v1{path}"), ""))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        json_of(&self.send(&format!("POST /api/v1{path}"), &body.to_string()))
    }
}

#[track_caller]
fn json_of(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{}", reply.body);
    serde_json::from_str(&reply.body).unwrap()
}

/// The entry of a file that holds these bytes.
fn file(path: &str, bytes: &str) -> Value {
    let content = content_of_bytes(bytes.as_bytes());
    json!({"path": path, "kind": {"file": {"content": content, "mode": 0o644, "modified_at": "2020-01-01T00:00:00Z"}}})
}

/// Of one idle machine that is lent to all.
fn site_report() -> Value {
    json!({
        "terms": {"driver": "mock", "dedicated": true, "lends": true, "max_queued": 10, "poll_s": 600, "contact": "each_poll"},
        "schedule": {"inventory": {
            "machines": [{"name": "n", "capacity": {"cpus": 4, "memory_mb": 4000}}],
            "partitions": [{"machines": [0]}],
        }},
    })
}

/// A portable job of a minute.
fn job_at(site: &str) -> Value {
    json!({"request": {"portable": true, "site": site, "time_s": 60}, "payload": {"program": {"command": ["true"]}}})
}

/// A command of Feira's under a limit, in the words of `prlimit`.
fn limited(grid: &Grid, limit: &str, line: &str) -> Command {
    let program = shlex::try_quote(env!("CARGO_BIN_EXE_feira")).unwrap();
    grid.command_of(Path::new("prlimit"), &format!("{limit} {program} {line}"))
}

/// A broker with no site, under a limit.
fn limited_broker(limit: &str, options: &str) -> Grid {
    let grid = Grid::bare();
    Said::of(&mut limited(
        &grid,
        limit,
        &format!("up --listen 127.0.0.1:0 --no-site {options}"),
    ))
    .ok();
    grid
}

/// The first of what comes, which is nothing if the connection is closed.
fn answer(mut connection: &TcpStream) -> String {
    connection
        .set_read_timeout(Some(std::time::Duration::from_secs(120)))
        .unwrap();
    let mut bytes = [0; 4096];
    let count = connection.read(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes[..count]).into_owned()
}

#[track_caller]
fn assert_is_sound(grid: &Grid) {
    let log = std::fs::read_to_string(grid.path("feira/broker.log")).unwrap();
    assert!(!log.contains("panicked") && !log.contains("ERROR"), "{log}");
    assert_eq!(Caller::admin(grid).get("/credits/audit")["ok"], true);
}
