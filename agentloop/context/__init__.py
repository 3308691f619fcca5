"""The prompt, as a view of the transcript."""
