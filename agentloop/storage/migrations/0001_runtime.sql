-- Times are seconds since the epoch. Marks are message ids, and 0 is before the first message.

CREATE TABLE workers (
    id TEXT PRIMARY KEY
);

CREATE TABLE sessions (
    id SERIAL_KEY,
    key TEXT NOT NULL UNIQUE,
    channel TEXT NOT NULL,
    chat_id TEXT NOT NULL,
    thread_id TEXT,
    person TEXT,                                  -- whose direct chat this is
    is_group INTEGER NOT NULL DEFAULT 0,
    is_temporary INTEGER NOT NULL DEFAULT 0,      -- deleted when its one turn ends
    instructions TEXT NOT NULL DEFAULT '',        -- added to the system prompt
    model TEXT,                                   -- chosen with /model
    turns BIGINT NOT NULL DEFAULT 0,
    revision BIGINT NOT NULL DEFAULT 0,           -- rises when a turn starts or ends
    last_active DOUBLE PRECISION NOT NULL,
    idle_since DOUBLE PRECISION,                  -- set only while there is something new to compact
    note_since DOUBLE PRECISION,                  -- set while a resume note waits
    dropped_to BIGINT NOT NULL DEFAULT 0,         -- the digest starts after this
    cleared_to BIGINT NOT NULL DEFAULT 0,         -- the live window starts after this
    summarised_to BIGINT NOT NULL DEFAULT 0,
    cleared_tokens BIGINT NOT NULL DEFAULT 0,     -- the weight of what lies between dropped_to and cleared_to
    compactor TEXT REFERENCES workers (id) ON DELETE SET NULL,
    CHECK (dropped_to <= cleared_to AND cleared_to <= summarised_to)
);
CREATE INDEX sessions_idle ON sessions (idle_since) WHERE idle_since IS NOT NULL;
CREATE INDEX sessions_by_activity ON sessions (last_active, id);
CREATE INDEX sessions_compactor ON sessions (compactor) WHERE compactor IS NOT NULL;

CREATE TABLE messages (
    id SERIAL_KEY,
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    turn BIGINT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('system', 'user', 'assistant', 'tool')),
    content TEXT NOT NULL,
    sent_at DOUBLE PRECISION,
    person TEXT,
    name TEXT,
    tool_calls TEXT,                              -- JSON
    tool_call_id TEXT,
    provider_state TEXT,                          -- JSON: reasoning and signatures
    automatic INTEGER NOT NULL DEFAULT 0,         -- from the system channel, not from a person
    cut_short INTEGER NOT NULL DEFAULT 0,         -- its turn was stopped here
    set_aside TEXT                                -- why its turn is left out of prompts and summaries
);
CREATE INDEX messages_in_order ON messages (session_id, id);
CREATE INDEX messages_set_aside ON messages (session_id) WHERE set_aside = 'crashed';
CREATE INDEX messages_unanswered ON messages (id) WHERE set_aside <> 'silent' AND role = 'user';

CREATE TABLE summaries (
    id SERIAL_KEY,
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('summary', 'nothing', 'excerpt', 'rollup')),
    first_id BIGINT NOT NULL,
    last_id BIGINT NOT NULL,
    text TEXT NOT NULL,
    rolled_into BIGINT,                           -- the rollup that stands for it in the digest
    attempts INTEGER NOT NULL DEFAULT 0,
    retry_at DOUBLE PRECISION,                    -- when to try again to replace an excerpt
    CHECK (first_id <= last_id)
);
CREATE INDEX summaries_in_order ON summaries (session_id, first_id);
CREATE INDEX summaries_digest ON summaries (session_id, first_id) WHERE rolled_into IS NULL AND kind <> 'nothing';
CREATE INDEX summaries_retry ON summaries (retry_at) WHERE retry_at IS NOT NULL;

CREATE TABLE inbox (
    id SERIAL_KEY,
    session TEXT NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('message', 'command', 'priority')),
    person TEXT NOT NULL,
    role TEXT NOT NULL,
    name TEXT,
    content TEXT NOT NULL,
    automatic INTEGER NOT NULL,
    awaited INTEGER NOT NULL,                     -- its sender waits for an answer of its own
    receipt TEXT,
    received_at DOUBLE PRECISION NOT NULL,
    worker TEXT REFERENCES workers (id) ON DELETE SET NULL,
    running INTEGER NOT NULL DEFAULT 0,
    started_at DOUBLE PRECISION,
    turn BIGINT,                                  -- set once the message is in the transcript
    stopped_by BIGINT,                            -- the entry that asked for it to stop
    crashes INTEGER NOT NULL DEFAULT 0,           -- times that a process died while running it
    strikes INTEGER NOT NULL DEFAULT 0            -- those of them that nothing else can explain
);
CREATE INDEX inbox_in_order ON inbox (session, id);

CREATE TABLE receipts (
    id TEXT PRIMARY KEY,                          -- a hash of the channel's own message id
    session TEXT NOT NULL,
    inbox_id BIGINT NOT NULL,
    received_at DOUBLE PRECISION NOT NULL,
    reply TEXT                                    -- JSON, for a request that may be repeated
);
CREATE INDEX receipts_by_age ON receipts (received_at);
CREATE INDEX receipts_by_session ON receipts (session);

CREATE TABLE outbox (
    id SERIAL_KEY,
    session TEXT NOT NULL,
    channel TEXT NOT NULL,
    chat_id TEXT NOT NULL,
    thread_id TEXT,
    content TEXT NOT NULL,
    reply_to BIGINT,
    created_at DOUBLE PRECISION NOT NULL,
    worker TEXT REFERENCES workers (id) ON DELETE SET NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    retry_at DOUBLE PRECISION NOT NULL DEFAULT 0
);
CREATE INDEX outbox_in_order ON outbox (session, id);
CREATE INDEX outbox_due ON outbox (channel, retry_at);

CREATE TABLE model_calls (
    id SERIAL_KEY,
    called_at DOUBLE PRECISION NOT NULL,
    session TEXT NOT NULL,
    person TEXT,
    purpose TEXT NOT NULL,
    model TEXT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    cache_write_tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION,                        -- US dollars, or NULL where the price is unknown
    message_id BIGINT,                            -- the first message of its turn; NULL for housekeeping
    compacted_to BIGINT NOT NULL DEFAULT 0,       -- its session's cleared_to, or 0 if only /new has moved that
    shortened INTEGER NOT NULL DEFAULT 0,         -- live messages that had stepped down the ladder
    saved_tokens BIGINT NOT NULL DEFAULT 0        -- how much larger its prompt would have been without compaction
);
CREATE INDEX model_calls_by_session ON model_calls (session, id);
CREATE INDEX model_calls_by_time ON model_calls (called_at);
