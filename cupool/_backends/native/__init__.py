"""The primitives in C++, with vector instructions and threads."""


def is_built() -> bool:
    return False
