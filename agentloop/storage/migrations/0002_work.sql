ALTER TABLE workers ADD COLUMN attended_session TEXT;                -- where someone sits at its terminal or console

ALTER TABLE sessions ADD COLUMN parent TEXT REFERENCES sessions (key) ON DELETE CASCADE;   -- set for a subagent
ALTER TABLE sessions ADD COLUMN is_owners INTEGER NOT NULL DEFAULT 0;                      -- an owner's direct chat
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_of_owners ON sessions (channel) WHERE is_owners = 1;

ALTER TABLE inbox ADD COLUMN origin_id BIGINT;                       -- the entry that set this work off
ALTER TABLE inbox ADD COLUMN schedule_id BIGINT;                     -- the schedule that set this work off

CREATE INDEX messages_visible ON messages (session_id, id) WHERE set_aside IS NULL;

CREATE TABLE tasks (
    id SERIAL_KEY,
    parent TEXT NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    session TEXT NOT NULL UNIQUE,
    person TEXT NOT NULL,
    task TEXT NOT NULL,
    origin_id BIGINT NOT NULL,
    outcome TEXT                                  -- NULL while it runs
);
CREATE INDEX tasks_by_parent ON tasks (parent, id);
CREATE INDEX tasks_by_origin ON tasks (origin_id);

CREATE TABLE approvals (
    id SERIAL_KEY,
    entry_id BIGINT NOT NULL REFERENCES inbox (id) ON DELETE CASCADE,
    message_id BIGINT NOT NULL,
    call_id TEXT NOT NULL,
    chat TEXT NOT NULL,
    in_owners_chats INTEGER NOT NULL,             -- it was asked there, and not in `chat`
    shown_in TEXT NOT NULL,                       -- JSON: session keys
    question TEXT NOT NULL,
    asked_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    approved INTEGER,                             -- NULL until an owner answers
    UNIQUE (entry_id, message_id, call_id)
);

CREATE TABLE schedules (
    id SERIAL_KEY,
    session TEXT NOT NULL REFERENCES sessions (key) ON DELETE CASCADE,
    person TEXT NOT NULL,
    role TEXT NOT NULL,
    prompt TEXT NOT NULL,
    every_seconds DOUBLE PRECISION,
    cron TEXT,
    timezone TEXT,
    next_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX schedules_due ON schedules (next_at);
CREATE INDEX schedules_by_session ON schedules (session);
CREATE INDEX schedules_by_person ON schedules (person);
