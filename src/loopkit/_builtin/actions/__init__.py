"""Actions that do one piece of work."""
