"""`python.call`: the action, the function that it finds, and its pool of worker processes."""
