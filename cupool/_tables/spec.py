"""A table that has yet to be built."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple


class TableSpec(NamedTuple):
    """The table of one axis is ``build(in_size, out_size, *options)``."""

    build: Callable[..., Any]
    in_size: int
    out_size: int
    options: tuple[Any, ...] = ()

    def table(self) -> Any:
        return self.build(self.in_size, self.out_size, *self.options)

    def rows(self, outputs: range | None) -> Any:
        """The table of these outputs alone."""
        return self.build(self.in_size, self.out_size, *self.options, outputs=outputs)

    def part(self, outputs: range, inputs: range) -> TableSpec:
        """The taps of these outputs among these inputs, as a table of those alone."""
        if (outputs, inputs) == (range(self.out_size), range(self.in_size)):
            return self
        return TableSpec(part_of_table, len(inputs), len(outputs), (self, outputs, inputs))


def part_of_table(
    in_size: int, out_size: int, whole: TableSpec, kept: range, inputs: range, outputs: range | None = None
) -> Any:
    return whole.rows(kept if outputs is None else kept[outputs.start : outputs.stop]).cropped(inputs)
