ALTER TABLE sessions ADD COLUMN edition BIGINT NOT NULL DEFAULT 0;   -- rises when a message is removed or changed

ALTER TABLE messages ADD COLUMN level INTEGER NOT NULL DEFAULT 0;    -- its rung on the fidelity ladder
ALTER TABLE messages ADD COLUMN receipt TEXT;                        -- a hash of the channel's own id, for edits
CREATE INDEX messages_by_receipt ON messages (receipt) WHERE receipt IS NOT NULL;

ALTER TABLE receipts ADD COLUMN turn BIGINT;                         -- the turn whose reply it keeps

CREATE TABLE renditions (
    message_id BIGINT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    level INTEGER NOT NULL CHECK (level IN (1, 2)),
    summary TEXT NOT NULL,
    left_out TEXT NOT NULL,
    can_answer TEXT NOT NULL,
    entities TEXT NOT NULL,
    PRIMARY KEY (message_id, level)
);

CREATE TABLE changes (                            -- which messages each edition removed or changed
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    edition BIGINT NOT NULL,
    message_id BIGINT NOT NULL,
    PRIMARY KEY (session_id, edition, message_id)
);

CREATE TABLE sources (                            -- the rows that a derived row rests on
    source_table TEXT NOT NULL,
    source_id BIGINT NOT NULL,
    derived_table TEXT NOT NULL,
    derived_id BIGINT NOT NULL,
    PRIMARY KEY (source_table, source_id, derived_table, derived_id)
);
CREATE INDEX sources_of ON sources (derived_table, derived_id);

CREATE TABLE takes (                              -- a turn's answers, other than the one in the transcript
    id SERIAL_KEY,
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    turn BIGINT NOT NULL,
    number INTEGER NOT NULL,
    messages TEXT NOT NULL,                       -- JSON
    UNIQUE (session_id, turn, number)
);

CREATE INDEX summaries_rolled ON summaries (rolled_into) WHERE rolled_into IS NOT NULL;
