"""Messages in and out: stored before they are acknowledged, and kept until they are delivered."""
