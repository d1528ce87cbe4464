"""What Slack sends to our app: commands, clicks and submitted dialogues."""
