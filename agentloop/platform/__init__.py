"""What the channels of chat platforms are built on."""
