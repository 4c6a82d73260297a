"""The built-in actions: a plugin like any other, found through its entry point."""
