-- A browser's sign-in, which ends with the token that asked for it.
CREATE TABLE sessions (
    hash TEXT PRIMARY KEY,
    token TEXT NOT NULL REFERENCES tokens ON DELETE CASCADE,
    zone TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

-- What a CPU-hour cost from each time on.
CREATE TABLE prices (
    site TEXT NOT NULL,
    at INTEGER NOT NULL,
    price INTEGER NOT NULL,
    PRIMARY KEY (site, at)
) STRICT, WITHOUT ROWID;
