-- Times are Unix milliseconds, credits are millionths, and each `body` is the core's record as JSON.

CREATE TABLE accounts (
    name TEXT PRIMARY KEY,
    administrator INTEGER NOT NULL,
    available INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE sites (
    name TEXT PRIMARY KEY,
    body TEXT NOT NULL,
    inventory TEXT NOT NULL DEFAULT '{}'
) STRICT;

-- Each token is a user's or a site's.
CREATE TABLE tokens (
    hash TEXT PRIMARY KEY,
    user TEXT REFERENCES accounts,
    site TEXT REFERENCES sites,
    CHECK ((user IS NULL) <> (site IS NULL))
) STRICT;

CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    kind TEXT NOT NULL,
    source TEXT,
    target TEXT NOT NULL,
    amount INTEGER NOT NULL,
    job INTEGER
) STRICT;
CREATE INDEX entries_by_source ON entries (source, id);
CREATE INDEX entries_by_target ON entries (target, id);

CREATE TABLE holds (
    job INTEGER PRIMARY KEY,
    payer TEXT NOT NULL,
    amount INTEGER NOT NULL
) STRICT;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    -- Null where the user pays.
    payer TEXT,
    name TEXT NOT NULL,
    site TEXT,
    -- Null until it has ended.
    state TEXT,
    open INTEGER NOT NULL,
    log_bytes INTEGER NOT NULL DEFAULT 0,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX jobs_by_user ON jobs (user, id);
CREATE INDEX jobs_by_payer ON jobs (payer, id) WHERE payer IS NOT NULL;
CREATE INDEX jobs_by_name ON jobs (name, id);
CREATE INDEX jobs_by_site ON jobs (site, id) WHERE site IS NOT NULL;
CREATE INDEX jobs_by_state ON jobs (state, id) WHERE state IS NOT NULL;
CREATE INDEX open_jobs ON jobs (id) WHERE open;

CREATE TABLE payloads (
    job INTEGER PRIMARY KEY,
    inputs TEXT,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX payloads_by_inputs ON payloads (inputs) WHERE inputs IS NOT NULL;

CREATE TABLE keys (
    user TEXT NOT NULL,
    key TEXT NOT NULL,
    job INTEGER NOT NULL,
    PRIMARY KEY (user, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    open INTEGER NOT NULL,
    stdout_bytes INTEGER NOT NULL DEFAULT 0,
    stderr_bytes INTEGER NOT NULL DEFAULT 0,
    output_bytes INTEGER,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX attempts_by_job ON attempts (job, id);
CREATE INDEX open_attempts ON attempts (id) WHERE open;

CREATE TABLE log (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    stderr INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE INDEX log_by_job ON log (job, id);

CREATE TABLE inputs (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    uploaded_at INTEGER NOT NULL
) STRICT;
