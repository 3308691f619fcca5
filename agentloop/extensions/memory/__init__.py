"""Long-term memory: capture, recall and forgetting."""
