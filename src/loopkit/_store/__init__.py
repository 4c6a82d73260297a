"""What a run keeps on disk: its journal, result tables and records."""
