"""The one cache. It holds tables under their specs, plans under their problems, and calls under their arguments."""

from .._base.cache import Cache

# Room for thousands of photo sizes, and little beside the arrays of a process that has that many.
cache = Cache(capacity=80 * 2**20)
