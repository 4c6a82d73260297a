"""`loopkit ui`: a live page for a state folder."""
