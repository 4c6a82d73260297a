"""The calls that block until a run has ended, in a script or a notebook."""
