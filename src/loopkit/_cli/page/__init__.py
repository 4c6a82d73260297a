"""What `loopkit report` and `loopkit ui` both show of a run, and the front end that shows it."""
