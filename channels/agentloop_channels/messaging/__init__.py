"""What the Telegram and Slack channels share."""
