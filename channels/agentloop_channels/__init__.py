"""The built-in channels. They load through entry points, as anyone else's would."""
