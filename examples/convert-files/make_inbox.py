"""Fill out/inbox with made-up notes in Windows-1252. Usage: python make_inbox.py COUNT"""

import sys
from pathlib import Path

inbox = Path(__file__).parent / "out/inbox"
inbox.mkdir(parents=True, exist_ok=True)
for n in range(1, int(sys.argv[1]) + 1):
    (inbox / f"note {n:05}.txt").write_text(f"Café order {n}: {n % 90} €\n", encoding="cp1252")
