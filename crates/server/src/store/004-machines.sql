CREATE TABLE machines (
    id INTEGER PRIMARY KEY,
    site TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (site, name)
) STRICT;

-- For each length of period, a machine's latest so many.
CREATE TABLE readings (
    machine INTEGER NOT NULL REFERENCES machines ON DELETE CASCADE,
    step INTEGER NOT NULL,
    start INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (machine, step, start)
) STRICT, WITHOUT ROWID;

-- A room whose token has been revoked has no hash.
CREATE TABLE rooms (
    name TEXT PRIMARY KEY,
    hash TEXT UNIQUE,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE enrolments (
    room TEXT NOT NULL REFERENCES rooms,
    instance TEXT NOT NULL,
    site TEXT NOT NULL,
    PRIMARY KEY (room, instance)
) STRICT, WITHOUT ROWID;
