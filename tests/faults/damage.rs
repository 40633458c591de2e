//! A store that is damaged while its broker is down.

use std::fs;

use crate::grid::Grid;

const PAGE: usize = 4096;

#[track_caller]
fn assert_refused(grid: &Grid, cause: &str) {
    let said = grid.feira("up --no-site").fails(1, "feira.db is damaged");
    assert!(
        said.err.contains(cause) && said.err.contains("`feira restore FILE`"),
        "{said:?}"
    );
}

#[test]
fn damaged_store_is_named_and_left_as_it_is_and_a_backup_brings_the_grid_back() {
    let grid = Grid::up("");
    grid.ok("run -- echo kept");
    grid.ok("backup grid.tar");
    grid.ok("down");
    let path = grid.path("feira/broker/feira.db");
    // Closing this moves the write-ahead log into the file.
    let store = rusqlite::Connection::open(&path).unwrap();
    let page_of_the_log: u32 = store
        .query_row(
            "SELECT rootpage FROM sqlite_schema WHERE name = 'log'",
            [],
            |row| row.get(0),
        )
        .unwrap();
    drop(store);
    let whole = fs::read(&path).unwrap();
    let with_garbage_at = |offset: usize| {
        let mut bytes = whole.clone();
        bytes[offset..offset + 100].fill(0xa5);
        bytes
    };

    for (bytes, cause) in [
        (with_garbage_at(0), "not a database"),
        (
            with_garbage_at((page_of_the_log as usize - 1) * PAGE),
            "page",
        ),
        (whole[..whole.len() / 2].to_vec(), "malformed"),
        (Vec::new(), "it is empty"),
    ] {
        fs::write(&path, &bytes).unwrap();
        assert_refused(&grid, cause);
        grid.feira("backup grid.tar").fails(1, "is damaged");
        assert!(fs::read(&path).unwrap() == bytes, "{cause}");
    }
    fs::remove_file(&path).unwrap();
    assert_refused(&grid, "No such file");

    fs::rename(grid.path("feira/broker"), grid.path("damaged")).unwrap();
    grid.ok("restore grid.tar");
    grid.ok("up --listen 127.0.0.1:0");
    assert_eq!(grid.ok("logs 1"), "kept");
    grid.ok("run -- true");
}

#[test]
fn store_that_is_empty_or_blank_is_not_taken_for_a_new_one() {
    let grid = Grid::up("--no-site");
    grid.ok("user add ana");
    grid.kill_broker();
    let (path, log) = (
        grid.path("feira/broker/feira.db"),
        grid.path("feira/broker/feira.db-wal"),
    );
    let (whole, whole_log) = (fs::read(&path).unwrap(), fs::read(&log).unwrap());
    fs::write(&path, "").unwrap();
    assert_refused(&grid, "it is empty");

    fs::write(&log, "").unwrap();
    let blank = rusqlite::Connection::open(&path).unwrap();
    blank.execute_batch("VACUUM").unwrap();
    drop(blank);
    assert_refused(&grid, "it holds nothing");

    fs::write(&path, whole).unwrap();
    fs::write(&log, whole_log).unwrap();
    grid.ok("up --no-site");
    assert!(grid.ok("user list").contains("ana"));
}

#[test]
fn record_that_cannot_be_read_is_damage_too() {
    let grid = Grid::up("--no-site");
    grid.ok("site add desk");
    grid.ok("down");
    let store = rusqlite::Connection::open(grid.path("feira/broker/feira.db")).unwrap();
    store
        .execute("UPDATE sites SET body = substr(body, 1, 20)", [])
        .unwrap();
    assert_refused(&grid, "EOF");
}
