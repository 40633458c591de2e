-- A group's account has its record here, and a user's has none.
ALTER TABLE accounts ADD COLUMN body TEXT;

-- When each thing that comes round was last done.
CREATE TABLE rounds (
    name TEXT PRIMARY KEY,
    at INTEGER NOT NULL
) STRICT;

CREATE INDEX jobs_by_payer ON jobs (body ->> 'payer', id);
