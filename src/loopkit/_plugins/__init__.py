"""Finds and imports plugins."""
