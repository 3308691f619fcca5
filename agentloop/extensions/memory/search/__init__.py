"""Search over messages, facts and summaries: an inverted index in portable SQL, with optional embeddings.

`analyse`, `parse_query` and `Embedder` need no database. Functions that take a `Tx` are transactions.
"""

from agentloop.extensions.memory.search.documents import Analysed, Document, Kind, analyse
from agentloop.extensions.memory.search.embedder import Embedder
from agentloop.extensions.memory.search.index import add, remove
from agentloop.extensions.memory.search.query import Query, Vector, parse_query
from agentloop.extensions.memory.search.ranking import Match, rank
from agentloop.extensions.memory.search.vectors import Unembedded, lacking_vectors, store_vectors

__all__ = [
    "Analysed",
    "Document",
    "Embedder",
    "Kind",
    "Match",
    "Query",
    "Unembedded",
    "Vector",
    "add",
    "analyse",
    "lacking_vectors",
    "parse_query",
    "rank",
    "remove",
    "store_vectors",
]
