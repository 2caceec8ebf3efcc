from collections.abc import Callable
from typing import TypeAlias

from ..._layout import Geometry
from ..._tables.taps import Floats, Ints
from ..interface import Array

# With the bytes of a source element and of a target element.
SizedGeometry: TypeAlias = tuple[Geometry, int, int]
# Contiguous first, count, offset and weights, and the step.
TapArrays: TypeAlias = tuple[Ints, Ints, Ints, Floats, int]
# A step's fields, and the name of its method.
Prepared: TypeAlias = tuple[Callable[[Array, Array, Array], None], int, int, str]

def apply_tables(instruction_set: str, geometry: SizedGeometry, rows: TapArrays, columns: TapArrays, /) -> Prepared: ...
def gather(instruction_set: str, geometry: SizedGeometry, rows: Ints, columns: Ints, /) -> Prepared: ...
def reduce(instruction_set: str, geometry: SizedGeometry, scale: float, /) -> Prepared: ...
def broadcast(instruction_set: str, geometry: SizedGeometry, scale: float, /) -> Prepared: ...
def instruction_sets() -> list[str]: ...
def set_num_threads(count: int, /) -> None: ...
