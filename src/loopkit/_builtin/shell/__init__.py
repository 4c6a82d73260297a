"""`shell.run`: the action, the script that it gives to `sh`, and the lexer behind that."""
