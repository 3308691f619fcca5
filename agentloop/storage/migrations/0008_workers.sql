CREATE TABLE duties (                             -- what only one process at a time may do
    name TEXT PRIMARY KEY,
    worker TEXT NOT NULL REFERENCES workers (id) ON DELETE CASCADE
);

-- A caller names a worker, but is no foreign key: one that was frozen comes back, with its connections open.
ALTER TABLE inbox ADD COLUMN caller TEXT;         -- where its sender waits, if it was handed out
ALTER TABLE receipts ADD COLUMN caller TEXT;      -- where a reply is awaited, or '' once it is in the outbox too
ALTER TABLE receipts ADD COLUMN person TEXT;      -- whose reply it keeps
CREATE INDEX receipts_for_callers ON receipts (caller) WHERE caller IS NOT NULL;
