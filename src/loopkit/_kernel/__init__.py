"""Plans to work: the scheduler runs steps, and the executor runs iterations."""
