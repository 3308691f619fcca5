-- An owner is a person, a group, or a session in which nobody has spoken yet. See memory/scope.py.

ALTER TABLE sessions ADD COLUMN filed_alone INTEGER NOT NULL DEFAULT 0;   -- it was indexed while it was its own owner
CREATE INDEX sessions_by_person ON sessions (person) WHERE person IS NOT NULL;
CREATE INDEX sessions_filed_alone ON sessions (person, channel, chat_id) WHERE filed_alone = 1;

ALTER TABLE messages ADD COLUMN noted INTEGER NOT NULL DEFAULT 0;    -- memory has indexed and judged it
ALTER TABLE messages ADD COLUMN unwanted INTEGER NOT NULL DEFAULT 0; -- a fact from it was forgotten on request
CREATE INDEX messages_unnoted ON messages (session_id, id) WHERE noted = 0;
ALTER TABLE summaries ADD COLUMN noted INTEGER NOT NULL DEFAULT 0;
CREATE INDEX summaries_unnoted ON summaries (session_id, id) WHERE noted = 0;

ALTER TABLE outbox ADD COLUMN person TEXT;                           -- whose turn it comes from

CREATE TABLE links (                              -- identities with the same `circle` are one person
    person TEXT PRIMARY KEY,
    circle TEXT NOT NULL
);
CREATE INDEX links_by_circle ON links (circle);

CREATE TABLE facts (
    id SERIAL_KEY,
    owner TEXT NOT NULL,
    project TEXT NOT NULL,                        -- '' is every project
    type TEXT NOT NULL,
    text TEXT NOT NULL,
    session TEXT NOT NULL,
    person TEXT,                                  -- who said it
    said_at DOUBLE PRECISION NOT NULL,
    message_id BIGINT,                            -- the first of its sources
    pinned INTEGER NOT NULL DEFAULT 0,
    fingerprint TEXT NOT NULL,
    subject TEXT,                                 -- what it gives the one value of, where that is plain
    check_at DOUBLE PRECISION,                    -- when to look for facts that it contradicts
    checks INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX facts_by_owner ON facts (owner, fingerprint);
CREATE INDEX facts_by_importance ON facts (owner, pinned, (type = 'preference'), id);
CREATE INDEX facts_by_session ON facts (session);
CREATE INDEX facts_unchecked ON facts (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE supersessions (                      -- transitive, so that withdrawing one fact revives no wrong one
    old_id BIGINT NOT NULL REFERENCES facts (id) ON DELETE CASCADE,
    new_id BIGINT NOT NULL REFERENCES facts (id) ON DELETE CASCADE,
    PRIMARY KEY (old_id, new_id)
);
CREATE INDEX supersessions_by_new ON supersessions (new_id);

CREATE TABLE captures (                           -- flagged windows: those that wait, and those that have been seen
    id SERIAL_KEY,
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    first_id BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    owner TEXT NOT NULL,
    project TEXT NOT NULL,
    type TEXT,                                    -- NULL for turns that the gate could not read
    fingerprint TEXT NOT NULL,
    waits INTEGER NOT NULL DEFAULT 1,
    due_at DOUBLE PRECISION,                      -- NULL once it is sent, or its attempts have run out
    attempts INTEGER NOT NULL DEFAULT 0,
    worker TEXT REFERENCES workers (id) ON DELETE SET NULL,
    UNIQUE (owner, project, fingerprint)
);
CREATE INDEX captures_due ON captures (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX captures_waiting ON captures (id) WHERE waits = 1;
CREATE INDEX captures_by_session ON captures (session_id);
CREATE INDEX captures_claimed ON captures (worker) WHERE worker IS NOT NULL;

CREATE TABLE open_threads (
    id SERIAL_KEY,
    session_id BIGINT NOT NULL UNIQUE REFERENCES sessions (id) ON DELETE CASCADE,
    person TEXT,
    goal TEXT NOT NULL,
    state TEXT NOT NULL,
    next_step TEXT NOT NULL,
    last_id BIGINT NOT NULL,                      -- the last message that it accounts for
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX open_threads_by_person ON open_threads (person, expires_at);
CREATE INDEX open_threads_by_age ON open_threads (expires_at);

CREATE TABLE erasures (                           -- receipts, with no content
    id SERIAL_KEY,
    erased_at DOUBLE PRECISION NOT NULL,
    subject TEXT NOT NULL,
    reason TEXT NOT NULL,
    counts TEXT NOT NULL                          -- JSON
);
NEVER_CHANGE erasures;

CREATE TABLE imported (                           -- hashes of what an import carried, kept when that is deleted
    mark TEXT PRIMARY KEY
);
