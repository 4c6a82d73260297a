"""Shows people a run's progress and failures, at the command line and under `loopkit.map`."""
