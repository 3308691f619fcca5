ALTER TABLE messages ADD COLUMN succeeded INTEGER NOT NULL DEFAULT 0;   -- the runtime saw this call end without error
ALTER TABLE tasks ADD COLUMN message_id BIGINT;                         -- the reply that spawned it

CREATE TABLE cases (
    id SERIAL_KEY,
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    person TEXT NOT NULL,
    owner TEXT NOT NULL,                          -- as in facts
    objective TEXT NOT NULL,
    approach TEXT NOT NULL,
    applies_to TEXT NOT NULL,
    confidence DOUBLE PRECISION NOT NULL,
    outcome TEXT NOT NULL DEFAULT '',
    status TEXT NOT NULL CHECK (status IN ('requested', 'running', 'succeeded', 'failed', 'corrected')),
    generation INTEGER NOT NULL,
    started_after BIGINT,                         -- the store's last message when it began to run
    subagent TEXT UNIQUE,                         -- the session whose task it is
    terms BYTE_STRING NOT NULL,                   -- hashes of the words of its objective and of where it applies
    updated_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX cases_by_person ON cases (person, id);
CREATE INDEX cases_by_session ON cases (session_id);

CREATE TABLE evidence (
    id SERIAL_KEY,
    case_id BIGINT NOT NULL REFERENCES cases (id) ON DELETE CASCADE,
    kind TEXT NOT NULL CHECK (kind IN ('receipt', 'supersedes')),
    reference BIGINT NOT NULL,                    -- a tool's result, or the corrected case
    tool TEXT
);
CREATE INDEX evidence_by_case ON evidence (case_id);

CREATE TABLE patterns (                           -- its cases are its rows in `sources`
    id SERIAL_KEY,
    person TEXT NOT NULL,
    owner TEXT NOT NULL,
    seen TEXT NOT NULL,
    applies_to TEXT NOT NULL,
    expected_effect TEXT NOT NULL,
    confidence DOUBLE PRECISION NOT NULL,
    terms BYTE_STRING NOT NULL
);
CREATE INDEX patterns_by_person ON patterns (person, id);

CREATE TABLE banks (                              -- invalid once it has fewer items than `size`
    id SERIAL_KEY,
    session_id BIGINT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    turn BIGINT NOT NULL,
    person TEXT NOT NULL,
    size INTEGER NOT NULL,
    digest TEXT NOT NULL
);
CREATE INDEX banks_by_turn ON banks (session_id, turn);
CREATE INDEX banks_by_person ON banks (person);

CREATE TABLE bank_items (
    id SERIAL_KEY,
    bank_id BIGINT NOT NULL REFERENCES banks (id) ON DELETE CASCADE,
    reference TEXT NOT NULL,
    text TEXT NOT NULL
);
CREATE INDEX bank_items_by_bank ON bank_items (bank_id);

CREATE TABLE offers (                             -- a case as a candidate for common use, with the terms that were shown
    case_id BIGINT PRIMARY KEY REFERENCES cases (id) ON DELETE CASCADE,
    person TEXT NOT NULL,
    intended_use TEXT NOT NULL,
    attribution TEXT NOT NULL,
    compensation TEXT NOT NULL,
    code TEXT NOT NULL,
    shown_at DOUBLE PRECISION NOT NULL,
    confirmed_at DOUBLE PRECISION
);
