"""The front door for applications and for the command line."""
