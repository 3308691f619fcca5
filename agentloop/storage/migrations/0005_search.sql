-- The search index holds hashes of words, never text. It has no foreign keys, because a cascade would leave postings
-- behind: whoever deletes a message, a fact or a summary removes it from the index too.

CREATE TABLE search_spaces (
    id SERIAL_KEY,
    name TEXT NOT NULL UNIQUE,
    documents BIGINT NOT NULL,
    length BIGINT NOT NULL                        -- of all its documents
);

CREATE TABLE search_documents (
    id SERIAL_KEY,
    kind TEXT NOT NULL CHECK (kind IN ('message', 'fact', 'summary')),
    source_id BIGINT NOT NULL,
    space BIGINT NOT NULL,
    session_id BIGINT,
    written_at DOUBLE PRECISION NOT NULL,         -- 0 where it is unknown
    length INTEGER NOT NULL,                      -- in words, without stop words
    new_terms INTEGER NOT NULL,                   -- terms that its space had not seen before
    traits INTEGER NOT NULL,
    vector_model BIGINT NOT NULL DEFAULT 0,       -- 0 until it has a vector
    terms BYTE_STRING NOT NULL,                   -- the keys of its postings, for removing them
    UNIQUE (kind, source_id)
);
CREATE INDEX search_documents_in_order ON search_documents (session_id, space, kind, source_id);
CREATE INDEX search_documents_by_time ON search_documents (space, written_at);
CREATE INDEX search_documents_by_model ON search_documents (vector_model, id);

CREATE TABLE search_postings (
    space BIGINT NOT NULL,
    term BIGINT NOT NULL,
    document BIGINT NOT NULL,
    uses INTEGER NOT NULL,
    place INTEGER NOT NULL,                       -- of its first use
    asked INTEGER NOT NULL,                       -- it is used only in questions
    PRIMARY KEY (space, term, document)
) STORED_BY_KEY;

CREATE TABLE search_vectors (
    document SERIAL_KEY,                          -- always given: the id in search_documents
    vector BYTE_STRING NOT NULL
);
