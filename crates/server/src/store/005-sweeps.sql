-- What a sweep's open leases have printed. It joins the job's log only if its lease counts.
CREATE TABLE held_log (
    id INTEGER PRIMARY KEY,
    attempt INTEGER NOT NULL,
    stderr INTEGER NOT NULL,
    offset INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE INDEX held_log_by_attempt ON held_log (attempt, id);
