"""For tests that change the limits by which plans and tables are made."""

import sys

from cupool._base.cache import Cache


def clear_caches():
    for name, module in list(sys.modules.items()):
        for value in vars(module).values() if name.startswith("cupool.") else ():
            if isinstance(value, Cache):
                value.clear()
