"""Counting the bytes that a call holds."""

import tracemalloc


def peak_beyond_results(call):
    """The most bytes of Python's and NumPy's memory that `call` holds, beside the arrays that it returns."""
    tracemalloc.start()
    try:
        results = call()
        return tracemalloc.get_traced_memory()[1] - sum(each.nbytes for each in results)
    finally:
        tracemalloc.stop()
