"""Fill out/inbox with made-up notes in Windows-1252, and one that is damaged."""

from pathlib import Path

inbox = Path(__file__).parent / "out/inbox"
for folder in inbox, inbox / "old orders":
    folder.mkdir(parents=True, exist_ok=True)
    for n in range(1, 6):
        (folder / f"note {n}.txt").write_text(f"Café, {folder.name}: {n} €\n", encoding="cp1252")
(inbox / "damaged.txt").write_bytes(b"Caf\x81\n")
