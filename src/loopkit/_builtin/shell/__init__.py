"""`shell.run`: commands whose values stay values."""
