"""Child processes, for commands and Python workers alike. None outlives its run."""
