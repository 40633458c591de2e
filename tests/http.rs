//! One request as it is written, with no client's care for what is sound.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::grid::Grid;

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: String,
}

impl Reply {
    /// `line` is the method and the path. An empty header is left out.
    pub fn of(grid: &Grid, line: &str, headers: &[&str], body: &str) -> Self {
        let address = grid.address();
        let headers = String::from_iter(
            headers
                .iter()
                .filter(|it| !it.is_empty())
                .map(|header| format!("{header}\r\n")),
        );
        let request = format!(
            "{line} HTTP/1.0\r\nHost: {address}\r\nContent-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        let (mut broker, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
        broker.write_all(request.as_bytes()).unwrap();
        broker.read_to_end(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Self {
            status: head[9..12].parse().unwrap(),
            head: head.to_owned(),
            body: body.to_owned(),
        }
    }

    /// Empty if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.head
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
            .unwrap_or_default()
    }
}
