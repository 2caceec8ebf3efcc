"""Change cupool's number of threads for a while."""

from contextlib import contextmanager

import cupool


@contextmanager
def using_threads(count):
    before = cupool.get_num_threads()
    cupool.set_num_threads(count)
    try:
        yield
    finally:
        cupool.set_num_threads(before)
