CREATE TABLE duties (                             -- what only one process at a time may do
    name TEXT PRIMARY KEY,
    worker TEXT NOT NULL REFERENCES workers (id) ON DELETE CASCADE
);
