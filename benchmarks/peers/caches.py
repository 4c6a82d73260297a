"""Calls a trivial function through a peer's cache, and prints how many results were right."""

import sys

peer, n = sys.argv[1], int(sys.argv[2])
if peer == "diskcache":
    from diskcache import Cache

    cached = Cache("cache").memoize()
else:
    from joblib import Memory

    cached = Memory("cache", verbose=0).cache


@cached
def double(number):
    return number * 2


print(sum(double(number) == number * 2 for number in range(n)))
