"""Repeatable random cases, and failures that say which one it was."""

import os
import zlib
from contextlib import contextmanager

import numpy as np

# More rounds explore further: CUPOOL_TEST_ROUNDS=10 pytest tests/ops/test_agreement.py
ROUNDS = int(os.environ.get("CUPOOL_TEST_ROUNDS", "1"))


def seeded(*labels):
    return np.random.default_rng(
        zlib.crc32(" ".join(getattr(label, "__name__", str(label)) for label in labels).encode())
    )


@contextmanager
def naming(*things):
    try:
        yield
    except AssertionError as error:
        raise AssertionError(", ".join(getattr(thing, "__name__", str(thing)) for thing in things)) from error


def pick(random, choices):
    return choices[random.integers(len(choices))]


def log_uniform(random, largest):
    return int(np.exp(random.uniform(0, np.log(largest + 1))))
