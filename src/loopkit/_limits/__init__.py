"""Slots, rates, costs, pushback and deadlines. Nothing here knows a step or a run."""
