from collections.abc import Callable, Sequence
from typing import TypeAlias

from ..._base.layout import AuxAxis, Axis, Geometry, IndexedGeometry
from ..._tables.ragged import Stretch
from ..._tables.resampling import Grid
from ..._tables.taps import Floats, Ints
from ..images import ImageBatch
from ..interface import Elementwise, Memory

# With the bytes of a source element and of a target element.
SizedGeometry: TypeAlias = tuple[Geometry, int, int]
# Contiguous first, count, offset and weights, and the step.
TapArrays: TypeAlias = tuple[Ints, Ints, Ints, Floats, int]
# The same as bytes, and then the length of the longest run.
TapBytes: TypeAlias = tuple[bytes, bytes, bytes, bytes, int, int]
# For each spatial axis: contiguous first and count, and the dilation.
WindowArrays: TypeAlias = tuple[tuple[Ints, Ints, int], ...]
# The fields of a `Conversion` after its axes, with the constant as the bytes of an element.
Converting: TypeAlias = tuple[str, str, str | None, str, bytes, bool]
# A step's fields, and the name of its method.
Prepared: TypeAlias = tuple[Callable[..., None], int, int, str]

def apply_tables(
    instruction_set: str, geometry: SizedGeometry, rows: TapArrays | TapBytes, columns: TapArrays | TapBytes, /
) -> Prepared: ...
def resample_without_table(
    instruction_set: str,
    geometry: SizedGeometry,
    interior: tuple[Grid, float, float, bool, str | None, Floats, int],
    is_transposed: bool,
    begin: int,
    end: int,
    /,
    is_signed: bool = ...,
    tie: float = ...,
) -> Prepared: ...
def gather(instruction_set: str, geometry: SizedGeometry, rows: Ints, columns: Ints, /) -> Prepared: ...
def reduce(instruction_set: str, geometry: SizedGeometry, scale: float, /) -> Prepared: ...
def broadcast(instruction_set: str, geometry: SizedGeometry, scale: float, /) -> Prepared: ...
def window_max(
    instruction_set: str, geometry: IndexedGeometry, windows: WindowArrays, forced: str | None = None, /
) -> Prepared: ...
def max_pool_backward(instruction_set: str, geometry: IndexedGeometry, windows: WindowArrays, /) -> Prepared: ...
def take(instruction_set: str, geometry: IndexedGeometry, windows: WindowArrays, /) -> Prepared: ...
def put(instruction_set: str, geometry: IndexedGeometry, windows: WindowArrays, /) -> Prepared: ...
def map_elements(instruction_set: str, elementwise: Elementwise, /) -> Prepared: ...
def vote(
    instruction_set: str,
    axes: tuple[Axis, ...],
    tables: tuple[TapArrays | None, ...],
    label_bytes: int,
    is_signed: bool,
    tie: float,
    /,
) -> Prepared: ...
def argmax(instruction_set: str, geometry: SizedGeometry, source_dtype: str, /) -> Prepared: ...
def convert_elements(instruction_set: str, axes: tuple[AuxAxis, ...], converting: Converting, /) -> Prepared: ...
def masked_sums(
    instruction_set: str, geometry: SizedGeometry, tables: tuple[TapArrays, ...], nodata: float, finish: Converting, /
) -> Prepared: ...
def resample_images(
    instruction_set: str,
    batch: ImageBatch,
    source: Memory | Sequence[Memory],
    target: Memory,
    scratch: None,
    threads: int,
    /,
) -> None: ...
def filtered_taps(
    filter: str, in_size: int, out_size: int, grid: Grid, width: float, clamps: bool, /
) -> TapBytes | None: ...
def weigh(filter: str, distances: Floats, /) -> bytearray: ...
def ragged_taps(
    stretches: Sequence[Stretch], filter: str, antialias: bool, weight_dtype: str, /
) -> tuple[bytes, list[tuple[int, int, int, float]]] | None: ...
def pillow_rows(capsule: object, width: int, height: int, pixel_bytes: int, /) -> tuple[int, int] | None: ...
def resize_picture(
    instruction_set: str,
    make_core: object,
    core: object,
    mode: str,
    old_size: tuple[int, int],
    size: object,
    resample: object,
    box: object,
    version: object,
    /,
) -> object | None: ...
def instruction_sets() -> list[str]: ...
def take_range_flag() -> bool: ...
def set_num_threads(count: int, limits_borrowing: bool, /) -> None: ...
