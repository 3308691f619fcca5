CREATE TABLE guarded_channels (
    channel TEXT PRIMARY KEY,
    is_open INTEGER NOT NULL                      -- anyone may come in, as a member
);

CREATE TABLE members (
    person TEXT NOT NULL,
    paired INTEGER NOT NULL,                      -- 0 is a copy of the configuration, renewed at each start
    channel TEXT NOT NULL,
    role TEXT NOT NULL,
    name TEXT,
    PRIMARY KEY (person, paired)
);
CREATE INDEX members_owners ON members (channel) WHERE role = 'owner';

CREATE TABLE strangers (
    person TEXT PRIMARY KEY,
    name TEXT,
    code TEXT UNIQUE,                             -- NULL if they have written only in a group
    chat_id TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE chats (                              -- a chat with nothing to note has no row
    channel TEXT NOT NULL,
    chat_id TEXT NOT NULL,
    paused_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    is_closed INTEGER NOT NULL DEFAULT 0,         -- it has blocked or removed the bot
    moved_to TEXT,
    PRIMARY KEY (channel, chat_id)
);
CREATE INDEX chats_moved ON chats (channel, moved_to) WHERE moved_to IS NOT NULL;

CREATE TABLE drafts (                             -- the message that shows a turn's progress
    session TEXT PRIMARY KEY REFERENCES sessions (key) ON DELETE CASCADE,
    entry_id BIGINT NOT NULL,
    chat_id TEXT NOT NULL,
    handle TEXT NOT NULL,
    has_text INTEGER NOT NULL
);

ALTER TABLE outbox ADD COLUMN buttons TEXT;       -- JSON
ALTER TABLE outbox ADD COLUMN file_name TEXT;
ALTER TABLE outbox ADD COLUMN file_data BYTE_STRING;

ALTER TABLE inbox ADD COLUMN attachments TEXT;    -- JSON
ALTER TABLE inbox ADD COLUMN album TEXT;
CREATE INDEX inbox_by_person ON inbox (person);

ALTER TABLE messages ADD COLUMN attachments TEXT; -- JSON

CREATE TABLE files (
    id SERIAL_KEY,
    message_id BIGINT NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    data BYTE_STRING NOT NULL
);
CREATE INDEX files_by_message ON files (message_id);

CREATE TABLE rates (
    person TEXT PRIMARY KEY,
    resets_at DOUBLE PRECISION NOT NULL,
    messages INTEGER NOT NULL
);

CREATE TABLE daily_spending (                     -- running sums of model_calls
    day BIGINT NOT NULL,                          -- days since the epoch, in UTC
    person TEXT NOT NULL,                         -- '' is everyone
    tokens BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (day, person)
);
INSERT INTO daily_spending
    SELECT CAST(called_at AS BIGINT) / 86400, person, SUM(input_tokens + output_tokens), COALESCE(SUM(cost), 0)
    FROM model_calls WHERE person IS NOT NULL GROUP BY 1, 2;
INSERT INTO daily_spending
    SELECT CAST(called_at AS BIGINT) / 86400, '', SUM(input_tokens + output_tokens), COALESCE(SUM(cost), 0)
    FROM model_calls GROUP BY 1;
