"""One call of an action, and the layers round it, from `retry` to the limits that it takes."""
