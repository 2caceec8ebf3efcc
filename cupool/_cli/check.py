"""``cupool check``: compare each back end with plain NumPy in float64."""

from __future__ import annotations

from collections.abc import Iterator

from .check_others import other_comparisons
from .check_sums import comparisons_of_sums
from .processors import Processor, print_missing, processors


def run() -> int:
    found, missing = processors()
    failed = False
    for processor in found:
        print(f"{processor}: ", end="", flush=True)
        with processor.chosen():
            outcomes = list(_outcomes(processor))
        faults = [f"  {name}: {fault}" for name, fault in outcomes if fault]
        print(f"{len(faults)} of {len(outcomes)} FAILED" if faults else f"ok, {len(outcomes)} comparisons")
        for fault in faults:
            print(fault)
        failed |= bool(faults)
    print_missing(missing)
    return int(failed)


def _outcomes(processor: Processor) -> Iterator[tuple[str, str | None]]:
    """The name of each comparison, and what was wrong, if anything."""
    for name, compare in (*comparisons_of_sums(processor), *other_comparisons(processor)):
        try:
            yield name, compare()
        except Exception as error:  # a broken install is what this command is there to find
            yield name, f"{type(error).__name__}: {error}"
