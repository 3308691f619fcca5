"""Sessions, their transcripts, and what is derived from them. The functions here run inside a transaction."""
