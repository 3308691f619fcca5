"""What the channels that are web servers share."""
