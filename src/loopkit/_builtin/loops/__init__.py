"""Actions that say what the iterations of a loop are."""
