//! One caller's many or slow connections leave the others served.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;

use serde_json::json;

use super::{Caller, answer, job_at, limited_broker};
use crate::grid::{Grid, until};

/// Whether the broker has neither answered nor closed it.
fn is_waiting(connection: &TcpStream) -> bool {
    connection.set_nonblocking(true).unwrap();
    let peeked = connection.peek(&mut [0]);
    connection.set_nonblocking(false).unwrap();
    peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn stalled_connections_keep_nobody_out_and_are_closed() {
    let grid = limited_broker("--nofile=64:1024", "");
    let [slow, other] = ["slow", "other"].map(|name| Caller::user(&grid, name));
    Caller::admin(&grid).site("lab");
    let sending = |bytes: &[u8]| {
        let mut connection = TcpStream::connect(grid.address()).unwrap();
        connection.write_all(bytes).unwrap();
        connection
    };
    let heads = Vec::from_iter(
        (0..25).flat_map(|_| [sending(b""), sending(b"GET /health HTTP/1.1\r\nHo")]),
    );
    let paths = ["POST /api/v1/jobs", "POST /api/v1/files"];
    let bodies = Vec::from_iter((0..25).flat_map(|_| paths.map(|line| slow.begin(line, 1000))));

    assert_eq!(other.post("/jobs", job_at("lab"))["id"], 1);
    assert!(heads.iter().chain(&bodies).all(is_waiting));

    heads
        .iter()
        .for_each(|connection| assert_eq!(answer(connection), ""));
    for answer in bodies.iter().map(answer) {
        assert!(
            answer.starts_with("HTTP/1.1 400") && answer.contains("nothing came for 30s"),
            "{answer}"
        );
    }
}

#[test]
fn requests_that_wait_for_news_do_not_use_up_their_callers_turns() {
    let grid = Grid::up("--no-site");
    let ana = Caller::user(&grid, "ana");
    Caller::admin(&grid).site("lab");
    ana.post("/jobs", job_at("lab"));
    let waits = Vec::from_iter((0..150).map(|_| ana.begin("GET /api/v1/jobs/1?wait=true", 0)));
    assert_eq!(ana.post("/jobs", job_at("lab"))["id"], 2);
    assert!(waits.iter().all(is_waiting));
}

#[test]
fn other_user_is_served_in_the_middle_of_a_flood() {
    let (connections, each) = (300, 100);
    let grid = Grid::up("--no-site");
    let [flooder, other] = ["flooder", "other"].map(|name| Caller::user(&grid, name));
    Caller::admin(&grid).site("lab");
    let payment = json!({"to": "admin", "amount": "0.01"}).to_string();
    let requests =
        (flooder.head("POST /api/v1/credits/send", payment.len()) + &payment).repeat(each);
    let mut flood =
        Vec::from_iter((0..connections).map(|_| TcpStream::connect(grid.address()).unwrap()));
    flood
        .iter_mut()
        .for_each(|connection| connection.write_all(requests.as_bytes()).unwrap());

    // The administrator's balance counts the flood's requests that have been served.
    let admin = Caller::admin(&grid);
    let served = || {
        admin.get("/credits/balance")["available"]
            .as_str()
            .unwrap()
            .parse::<f64>()
            .unwrap()
            * 100.0
    };
    until("the flood is being served", || served() > 0.0);
    assert_eq!(other.post("/jobs", job_at("lab"))["id"], 1);
    assert!(served().round() < (connections * each) as f64);
}
