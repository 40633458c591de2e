-- The sites' job histories. A job has one row for each run that has ended, or else one open row.
CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    site TEXT NOT NULL,
    job TEXT NOT NULL,
    submit INTEGER,
    "end" INTEGER,
    open INTEGER NOT NULL,
    user TEXT NOT NULL,
    -- Whether it comes from the site's agent, which will tell of its end.
    followed INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX history_by_job ON history (site, submit, job);
