"""`python.call`: functions of the project, on a thread, in a process, or awaited."""
