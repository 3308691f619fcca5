CREATE TABLE duties (                             -- what only one process at a time may do
    name TEXT PRIMARY KEY,
    worker TEXT NOT NULL REFERENCES workers (id) ON DELETE CASCADE
);

ALTER TABLE inbox ADD COLUMN caller TEXT REFERENCES workers (id) ON DELETE SET NULL;   -- where its sender waits
