-- A group's account has its record here, and a user's has none.
ALTER TABLE accounts ADD COLUMN body TEXT;

-- When each thing that comes round was last done.
CREATE TABLE rounds (
    name TEXT PRIMARY KEY,
    at INTEGER NOT NULL
) STRICT;
