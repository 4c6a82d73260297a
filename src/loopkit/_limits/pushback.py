"""How many calls may run at once, and when, after a service has refused some."""

import math

_BLIND_CUT, _MILDEST_CUT, _DEEPEST_CUT = 1 / 3, 0.9, 0.1
# Fewer calls at once do not help with a service that takes none, and only put off the failure.
_MOST_FRUITLESS_CUTS = 2
# A service may round its wait down to nothing. These are for when that has not been enough.
_LEAST_HOLDS = {1: 0.25, 2: 0.5, 3: 1, 4: 2}
# The slots that are added in the time of one hold, and the holds after which that has doubled.
_GROWTH, _CALM_HOLDS = 0.2, 8


class Pushback:
    """A refusal holds all calls and cuts their `window`, which grows back with successes.

    The methods take `cuts` as it was when the call began.
    """

    def __init__(self) -> None:
        self.running = self.successes = self.cuts = 0
        self.window, self.held_until = math.inf, -math.inf
        self._fruitless_cuts = 0
        #: Of the last cut: its hold and the window before it. If it could measure, also the seconds
        #: that it went by, and those of a call.
        self._hold = self._was = self._span = self._latency = 0.0
        #: How many calls have succeeded since, and their seconds.
        self._calls, self._busy = 0, 0.0

    def gap(self, now: float) -> float:
        """Keep to the measured rate for a while, as calls get quicker once they are fewer."""
        is_recent = now < self.held_until + 2 * _CALM_HOLDS * self._hold
        return self._latency / self.window if self._span and is_recent else 0

    def note_success(self, cuts: int, seconds: float, now: float) -> None:
        self.successes, self._fruitless_cuts = self.successes + 1, 0
        if self.cuts and cuts == self.cuts:
            self._calls, self._busy = self._calls + 1, self._busy + seconds
            self.window += self._growth(seconds, now) / self.window
        elif self._span and cuts == self.cuts - 1:  # The cut could not yet count this one.
            most = max(self._was * _MILDEST_CUT, self.window)
            self.window = min(self.window + self._latency / self._span, most)

    def _growth(self, seconds: float, now: float) -> float:
        """Return how many slots to add in a round of calls.

        Each step too far costs a hold. So from a measured pace, it is slow for a few holds.
        """
        if not (self._span and self._hold):
            return 1
        holds_since = max(now - self.held_until, 0) / self._hold
        return min(1, _GROWTH * seconds / self._hold * (1 + (holds_since / _CALM_HOLDS) ** 2))

    def push_back(self, cuts: int, hold: float, now: float) -> bool:
        """Returns whether it has cut the window, as it does once for each burst of refusals."""
        if is_new_burst := cuts == self.cuts:
            hold = max(hold, _LEAST_HOLDS.get(self._fruitless_cuts, 0) if self.successes else 0)
            self._cut(hold, now)
        self.held_until = max(self.held_until, now + hold)
        return is_new_burst

    def _cut(self, hold: float, now: float) -> None:
        self._was, share, self._span = min(self.window, self.running), _BLIND_CUT, 0
        if self._busy:
            # By Little's law, the service has taken `busy / span` at once since the last hold. If
            # it had enough sooner than in a hold, those calls are all that it takes in that time.
            self._latency = self._busy / self._calls
            self._span = max(now - self.held_until, hold, self._latency) / _MILDEST_CUT
            share = min(max(self._busy / self._span / self._was, _DEEPEST_CUT), _MILDEST_CUT)
        if self._fruitless_cuts < _MOST_FRUITLESS_CUTS:
            self.window = max(self._was * share, 1)
        self.cuts, self._fruitless_cuts = self.cuts + 1, self._fruitless_cuts + 1
        self._hold, self._calls, self._busy = hold, 0, 0.0
