"""The database, its migrations, and the processes that share it."""
