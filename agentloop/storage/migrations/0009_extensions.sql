CREATE TABLE held_calls (                         -- tool calls that are known not to have started
    entry_id BIGINT NOT NULL REFERENCES inbox (id) ON DELETE CASCADE,
    call_id TEXT NOT NULL,
    PRIMARY KEY (entry_id, call_id)
);
INSERT INTO held_calls SELECT DISTINCT entry_id, call_id FROM approvals;

CREATE TABLE subscriptions (                      -- which events are kept for which extension
    kind TEXT NOT NULL,                           -- the name of the method that is called
    extension TEXT NOT NULL,
    PRIMARY KEY (kind, extension)
);

CREATE TABLE extension_events (                   -- each is deleted once it is delivered
    id SERIAL_KEY,
    extension TEXT NOT NULL,
    kind TEXT NOT NULL,
    session TEXT,
    person TEXT,                                  -- whose turn it was
    first_id BIGINT,                              -- the turn's messages
    last_id BIGINT,
    reply TEXT,                                   -- NULL once one of those is withdrawn
    erasure_id BIGINT,
    details TEXT NOT NULL,                        -- JSON, with nobody's words
    created_at DOUBLE PRECISION NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    retry_at DOUBLE PRECISION NOT NULL DEFAULT 0
);
CREATE INDEX extension_events_in_order ON extension_events (extension, id);
CREATE INDEX extension_events_by_session ON extension_events (session);

CREATE TABLE owed_rewrites (                      -- erasures whose traces may still be in the store's files
    id SERIAL_KEY,                                -- one erasure can owe again while a rewrite runs
    erasure_id BIGINT NOT NULL
);

ALTER TABLE sessions ADD COLUMN saw_mask INTEGER NOT NULL DEFAULT 0;  -- a secret was masked for its model

CREATE TABLE clock_set_back (                     -- with the next two, what undoes a move of waits to a slow clock
    reached DOUBLE PRECISION NOT NULL
);
ALTER TABLE approvals ADD COLUMN set_back_by DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE schedules ADD COLUMN set_back_from DOUBLE PRECISION;
