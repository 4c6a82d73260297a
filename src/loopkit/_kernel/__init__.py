"""Runs a plan: binds its steps to handlers, and runs lists of steps, loops and children."""
