CREATE TABLE held_calls (                         -- tool calls that are known not to have started
    entry_id BIGINT NOT NULL REFERENCES inbox (id) ON DELETE CASCADE,
    call_id TEXT NOT NULL,
    profile TEXT,                                 -- of the reply that made the call
    PRIMARY KEY (entry_id, call_id)
);
INSERT INTO held_calls (entry_id, call_id) SELECT DISTINCT entry_id, call_id FROM approvals;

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

ALTER TABLE inbox ADD COLUMN options TEXT;                           -- JSON: instructions, metadata, output, profile
ALTER TABLE inbox ADD COLUMN request TEXT;                           -- names what its caller's process keeps for it
ALTER TABLE messages ADD COLUMN options TEXT;                        -- those of the turn that it began, for /retry
ALTER TABLE extension_events ADD COLUMN request TEXT;
ALTER TABLE extension_events ADD COLUMN options TEXT;

CREATE TABLE inbox_files (                        -- the bytes of attachments, until their message is in the transcript
    entry_id BIGINT NOT NULL REFERENCES inbox (id) ON DELETE CASCADE,
    position INTEGER NOT NULL,
    data BYTE_STRING NOT NULL,
    PRIMARY KEY (entry_id, position)
);

ALTER TABLE sessions ADD COLUMN profile TEXT;                        -- chosen by /profile or a handoff
ALTER TABLE sessions ADD COLUMN route TEXT;                          -- the profile that `routes` gives it
ALTER TABLE sessions ADD COLUMN answered_by TEXT;                    -- the profile of its last turn
ALTER TABLE sessions ADD COLUMN paused_from BIGINT;                  -- the first turn that calls no model
ALTER TABLE sessions ADD COLUMN pause_reason TEXT;
CREATE INDEX sessions_paused ON sessions (last_active) WHERE paused_from IS NOT NULL;

ALTER TABLE receipts ADD COLUMN steps TEXT;                          -- JSON: what a failed turn with no session had done

ALTER TABLE schedules ADD COLUMN profile TEXT;
ALTER TABLE schedules ADD COLUMN options TEXT;                       -- JSON: metadata, and whether it gets no deps
ALTER TABLE approvals ADD COLUMN reason TEXT;                        -- why it was denied
ALTER TABLE workers ADD COLUMN program TEXT;                         -- a hash of its instructions and tools

CREATE INDEX messages_by_time ON messages (sent_at, id);
CREATE TABLE retention (                          -- one row, once `retention_days` has been set
    id INTEGER PRIMARY KEY,
    trusted_at DOUBLE PRECISION,
    doubted_at DOUBLE PRECISION,
    passed_at DOUBLE PRECISION,
    rewritten_at DOUBLE PRECISION,
    days INTEGER,
    owes_rewrite INTEGER NOT NULL DEFAULT 0
);
ALTER TABLE sessions ADD COLUMN found_limits TEXT;                   -- JSON: what its provider was found to take
ALTER TABLE messages ADD COLUMN withheld INTEGER NOT NULL DEFAULT 0; -- a provider refused it, so no model is sent it
ALTER TABLE files ADD COLUMN scaled BYTE_STRING;                     -- the smaller copy of an image that models get
