"""What a type checker sees of the public functions: the names that they take, and a result of the input's type."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, Literal, ParamSpec, Protocol, SupportsIndex, TypeVar, cast, overload

from numpy.typing import NDArray

InterpolationMode = Literal["nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear", "bicubic", "lanczos"]
FilterName = Literal[
    "nearest", "linear", "cubic", "lanczos3", "lanczos5", "spline2", "spline3", "spline4", "spline5", "area"
]
LabelFilterName = Literal["nearest", "linear", "area"]
PhotoFilterName = Literal[
    "nearest", "linear", "cubic", "lanczos3", "lanczos5", "area", "bilinear", "bicubic", "lanczos"
]
BorderName = Literal["drop", "edge", "reflect", "symmetric", "wrap", "constant"]
ScipyMode = Literal["constant", "nearest", "reflect", "mirror", "wrap", "grid-constant", "grid-mirror", "grid-wrap"]
SkimageMode = Literal["constant", "edge", "symmetric", "reflect", "wrap"]

# With a DataArray, a dimension's name may stand for an axis, and a mapping from names for the lengths and their axes.
AnyAxis = SupportsIndex | str
AnyAxes = AnyAxis | Sequence[AnyAxis]
AxisLengths = SupportsIndex | Sequence[SupportsIndex] | Mapping[Any, SupportsIndex]


class _Shaped(Protocol):
    @property
    def shape(self) -> Any: ...


Options = ParamSpec("Options")
_Array = TypeVar("_Array")
_Photo = TypeVar("_Photo", bound=_Shaped)
# These give a NumPy array, whose dtype and shape need not be theirs.
_ForNumpy = NDArray[Any] | list[Any] | tuple[Any, ...]


class Op(Protocol[Options]):
    @overload
    def __call__(self, x: _ForNumpy, /, *args: Options.args, **kwargs: Options.kwargs) -> NDArray[Any]: ...
    @overload
    def __call__(self, x: _Array, /, *args: Options.args, **kwargs: Options.kwargs) -> _Array: ...
    @overload
    def __call__(self, /, **kwargs: Any) -> Any: ...


class MaxOp(Protocol[Options]):
    """An op that gives a pair with ``return_indices=True``."""

    @overload
    def __call__(
        self, x: _Array, /, *args: Any, return_indices: Literal[True], **kwargs: Any
    ) -> tuple[_Array, _Array]: ...
    @overload
    def __call__(self, x: _Array, /, *args: Options.args, **kwargs: Options.kwargs) -> _Array: ...
    @overload
    def __call__(self, /, **kwargs: Any) -> Any: ...


class PhotosOp(Protocol[Options]):
    """An op from photos to one array, which is NumPy's for PIL images."""

    @overload
    def __call__(
        self, images: Any, /, *, return_placements: Literal[True], **kwargs: Any
    ) -> tuple[Any, NDArray[Any]]: ...
    @overload
    def __call__(
        self, images: NDArray[Any] | Sequence[NDArray[Any]], /, *args: Options.args, **kwargs: Options.kwargs
    ) -> NDArray[Any]: ...
    @overload
    def __call__(self, images: Sequence[_Photo], /, *args: Options.args, **kwargs: Options.kwargs) -> _Photo: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, images: _Photo, /, *args: Options.args, **kwargs: Options.kwargs) -> _Photo: ...
    @overload
    def __call__(self, images: Sequence[object], /, *args: Options.args, **kwargs: Options.kwargs) -> NDArray[Any]: ...
    @overload
    def __call__(self, /, **kwargs: Any) -> Any: ...


def typed_as_op(function: Callable[Concatenate[Any, Options], Any]) -> Op[Options]:
    return cast("Op[Options]", function)


def typed_as_max(op: Op[Options]) -> MaxOp[Options]:
    return cast("MaxOp[Options]", op)


def typed_for_photos(function: Callable[Concatenate[Any, Options], Any]) -> PhotosOp[Options]:
    return cast("PhotosOp[Options]", function)
