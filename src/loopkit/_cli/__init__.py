"""The `loopkit` command. It reads journals and listens to events."""
