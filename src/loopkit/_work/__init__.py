"""What work stands on while it runs: the run, the attempt, the scope and its variables."""
