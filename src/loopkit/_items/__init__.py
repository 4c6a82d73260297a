"""Where a loop's items come from, which old rows they have, and when they may start."""
