-- How each task has ended. Tasks that never ran share one row for each range.
CREATE TABLE tasks (
    job INTEGER NOT NULL,
    position INTEGER NOT NULL,
    count INTEGER NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    ended_at INTEGER NOT NULL,
    -- The rest is of the run that ended it.
    attempt INTEGER,
    site TEXT,
    tries INTEGER,
    started_at INTEGER,
    exit_code INTEGER,
    signal INTEGER,
    used INTEGER,
    cpu INTEGER,
    peak_memory_mb INTEGER,
    PRIMARY KEY (job, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX unfinished_tasks ON tasks (job, state, position) WHERE state <> 'completed';

CREATE TABLE items (
    job INTEGER NOT NULL,
    position INTEGER NOT NULL,
    item TEXT NOT NULL,
    PRIMARY KEY (job, position)
) STRICT, WITHOUT ROWID;

-- Where in its attempt's two streams the output of each task ends that has printed any.
CREATE TABLE log_spans (
    attempt INTEGER NOT NULL,
    position INTEGER NOT NULL,
    stdout_end INTEGER NOT NULL,
    stderr_end INTEGER NOT NULL,
    PRIMARY KEY (attempt, position)
) STRICT, WITHOUT ROWID;
ALTER TABLE log ADD COLUMN attempt INTEGER;
CREATE INDEX log_by_attempt ON log (attempt, id) WHERE attempt IS NOT NULL;
-- Where the standard output begins that a lost attempt has printed for tasks that ran again.
ALTER TABLE attempts ADD COLUMN lost_from INTEGER;
ALTER TABLE jobs ADD COLUMN lost_bytes INTEGER NOT NULL DEFAULT 0;

-- A small content has its bytes here, and a large one is a file under its digest.
CREATE TABLE contents (
    digest BLOB PRIMARY KEY,
    size INTEGER NOT NULL,
    data BLOB
) STRICT;

-- Who has a right to a content, and for which job. Job 0 is an upload that no job has used yet.
CREATE TABLE holdings (
    digest BLOB NOT NULL,
    user TEXT NOT NULL,
    job INTEGER NOT NULL,
    is_input INTEGER NOT NULL,
    is_output INTEGER NOT NULL,
    at INTEGER NOT NULL,
    PRIMARY KEY (digest, user, job)
) STRICT, WITHOUT ROWID;
CREATE INDEX holdings_by_job ON holdings (job);

-- Large contents that nobody holds any more, until their files are gone too.
CREATE TABLE garbage (digest BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- The list of an upload's names, as JSON. It is null while the upload is still a tar archive.
ALTER TABLE inputs ADD COLUMN list TEXT;

-- What tasks have returned. Only the files of the run that ended a task count.
CREATE TABLE outputs (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    -- Null for files that no task of this job can replace, such as those of the job that it retries.
    position INTEGER,
    task TEXT NOT NULL,
    counts INTEGER NOT NULL,
    path TEXT NOT NULL,
    -- A file has a digest, a link has a target, and a directory has neither.
    digest BLOB,
    target TEXT,
    size INTEGER NOT NULL,
    mode INTEGER NOT NULL,
    modified_at INTEGER NOT NULL
) STRICT;
CREATE UNIQUE INDEX outputs_by_task ON outputs (job, position, attempt, path);
CREATE INDEX outputs_by_job ON outputs (job, id);
CREATE INDEX outputs_by_attempt ON outputs (attempt, id);

-- The bytes that a job's sites have sent, and those of all the names that they have given them.
ALTER TABLE jobs ADD COLUMN received_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN returned_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN retried_as INTEGER;
-- The job whose failed tasks this one runs, and whose other results it has.
ALTER TABLE jobs ADD COLUMN continues INTEGER;
ALTER TABLE jobs ADD COLUMN ended_at INTEGER;
ALTER TABLE jobs ADD COLUMN cleaned_at INTEGER;
UPDATE jobs SET ended_at = CAST(unixepoch(body ->> '$.course.ended_at', 'subsec') * 1000 AS INTEGER) WHERE NOT open;
CREATE INDEX jobs_to_clean ON jobs (ended_at) WHERE cleaned_at IS NULL AND ended_at IS NOT NULL;

-- What each site is still to remove of a job that has been cleaned. `contents` is JSON.
CREATE TABLE cleanings (
    site TEXT NOT NULL,
    job INTEGER NOT NULL,
    contents TEXT NOT NULL,
    PRIMARY KEY (site, job)
) STRICT;

-- A user's logs, and once each content that they hold.
ALTER TABLE accounts ADD COLUMN stored_bytes INTEGER NOT NULL DEFAULT 0;
UPDATE accounts SET stored_bytes = (SELECT coalesce(sum(log_bytes), 0) FROM jobs WHERE user = accounts.name);

CREATE TRIGGER log_is_stored AFTER UPDATE OF log_bytes ON jobs BEGIN
    UPDATE accounts SET stored_bytes = stored_bytes + NEW.log_bytes - OLD.log_bytes WHERE name = NEW.user;
END;

CREATE TRIGGER content_is_held AFTER INSERT ON holdings
WHEN NOT EXISTS (SELECT 1 FROM holdings WHERE digest = NEW.digest AND user = NEW.user AND job <> NEW.job) BEGIN
    UPDATE accounts SET stored_bytes = stored_bytes + (SELECT size FROM contents WHERE digest = NEW.digest)
    WHERE name = NEW.user;
END;

CREATE TRIGGER content_is_let_go AFTER DELETE ON holdings
WHEN NOT EXISTS (SELECT 1 FROM holdings WHERE digest = OLD.digest AND user = OLD.user) BEGIN
    UPDATE accounts SET stored_bytes = stored_bytes - (SELECT size FROM contents WHERE digest = OLD.digest)
    WHERE name = OLD.user;
    INSERT OR IGNORE INTO garbage SELECT digest FROM contents
    WHERE digest = OLD.digest AND data IS NULL AND NOT EXISTS (SELECT 1 FROM holdings WHERE digest = OLD.digest);
    DELETE FROM contents
    WHERE digest = OLD.digest AND NOT EXISTS (SELECT 1 FROM holdings WHERE digest = OLD.digest);
END;

-- An ended job's environment is emptied and not removed, so that a retry knows that it had one.
UPDATE payloads SET body = json_set(body, '$.origin.env', json('{}'))
WHERE json_type(body, '$.origin') = 'object' AND json_type(body, '$.origin.env') IS NULL;

-- The jobs whose tasks are still to get their rows, which the broker does when it starts.
CREATE TABLE jobs_without_tasks (job INTEGER PRIMARY KEY) STRICT;
INSERT INTO jobs_without_tasks SELECT id FROM jobs;
