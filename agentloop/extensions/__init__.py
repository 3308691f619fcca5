"""The built-in extensions, and what runs any extension."""
