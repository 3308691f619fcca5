"""The built-in slash commands. They load through entry points, as anyone else's would."""
