echo high at noon
