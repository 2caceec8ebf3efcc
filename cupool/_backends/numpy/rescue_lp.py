"""Compute the NaNs among the results of lp pooling again, in float64 and with each window scaled.

The native back end uses this too. Apart from the search for them, its cost goes with the number of those NaNs.
Elements are named by their row-major numbers, their `places`, and each function computes only those it is asked for.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..._base.dtypes import decode, encode
from ..._base.layout import IndexedGeometry
from ..._tables.long_runs import in_pieces
from ..._tables.pooling import Window
from ..._tables.taps import Floats, Ints
from ..._tables.windows import Windows
from ..interface import LpKind, Memory, Step
from .elements import power
from .pieces import PIECE, Block, flattened, piecewise

# So many taps are gathered at once, which keeps them in the cache.
_TAPS_AT_ONCE = 2**15
# So many places are asked for at once. With fewer, more of the terms that neighbours share are computed twice.
_PLACES_AT_ONCE = 2**16

# Two to this power, or to its negative, takes any float64 out of range.
_FAR_OUT = 4096

#: From places to sums of powers, each as a scale, a shift and a total for ``scale**exponent * 2**shift * total``.
#: No ratio or power is formed on its own, since it may leave the range where its product with the others does not.
_Scaled = tuple[Floats, Floats, Floats]
_Sums = Callable[[Ints], _Scaled]
_NOTHING = np.array([[1.0], [0.0], [0.0]])


def rescue_lp(
    geometry: IndexedGeometry, windows: Sequence[Window], p: float, kind: LpKind, has_left_range: Callable[[], bool]
) -> Step:
    dtype, is_backward = geometry.dtype, kind == "backward"
    axes = dict(enumerate(windows, -1 - len(windows)))  # The last axis is that of the channels.

    def work(source: Block, target: Block, *aux: Block) -> None:
        in_shape, out_shape = (target.shape, source.shape) if is_backward else (source.shape, target.shape)
        sources, targets = flattened(source), flattened(target)
        x = flattened(aux[0]) if is_backward else sources

        def inputs(places: Ints) -> Floats:
            values = decode(x[places], dtype).astype(np.float64)
            return np.abs(values) if kind == "norm" else values

        def terms(places: Ints) -> _Scaled:
            scale, unit = _polar(inputs(places))
            return scale, np.zeros(len(places)), power(unit, p)

        def weights(places: Ints) -> Floats:
            """Except in a norm, the sum of a window that hangs over the end is scaled up to the full count."""
            product = np.ones(len(places))
            for axis, window in axes.items() if kind != "norm" else ():
                at = places // math.prod(out_shape[axis + 1 :]) % out_shape[axis]
                product *= window.size / _taps(window, in_shape[axis], at).count
            return product

        def roots(places: Ints, exponent: float) -> _Scaled:
            """The windows' scales, and that power of their scaled sums."""
            scale, shift, total = sums(places)
            size, unit = _polar(weights(places) * total)
            powers = np.where(total == 0, 0, power(unit, exponent)) if is_backward else power(unit, exponent)
            return scale, (shift + np.log2(size)) * exponent, powers

        def slopes(places: Ints) -> _Scaled:
            scale, shift, root = roots(places, 1 / p - 1)
            gradient, bits = np.frexp(decode(sources[places], dtype).astype(np.float64))
            return scale, shift + bits, np.where((root == 0) | (gradient == 0), 0, gradient * weights(places) * root)

        def results(places: Ints) -> Floats:
            if not is_backward:
                scale, shift, root = roots(places, 1 / p)
                return _shifted(scale * root, shift)
            scale, shift, total = gradients(places)
            size, unit = _polar(inputs(places))
            shift += (p - 1) * _log2_ratio(size, scale)
            return np.where(total == 0, 0, _shifted(total * power(unit, p - 1), shift))

        sums = _pooled(terms, p, _taps, axes, in_shape, out_shape)
        # Where windows are few they may be long, and each is needed for many shares of the gradient.
        kept = _remembered(slopes, source.size) if is_backward and source.size <= PIECE else slopes
        gradients = _pooled(kept, 1 - p, _covers, axes, out_shape, in_shape)
        for share in in_pieces(range(target.size), _PLACES_AT_ONCE):
            places = share.start + np.flatnonzero(np.isnan(decode(targets[share.start : share.stop], dtype)))
            if len(places):
                targets[places] = encode(results(places), dtype)

    rescue = piecewise(work, geometry.axes, [dtype] * (3 if is_backward else 2), len(geometry.batch))

    def run(*arguments: Memory) -> None:
        if has_left_range():
            rescue(*arguments)

    return Step(run)


def _remembered(sums: _Sums, size: int) -> _Sums:
    table, is_known = np.empty((3, size)), np.zeros(size, bool)

    def remembered(places: Ints) -> _Scaled:
        if len(new := places[~is_known[places]]):
            table[:, new], is_known[new] = sums(new), True
        scale, shift, total = table[:, places]
        return scale, shift, total

    return remembered


def _polar(values: Floats) -> tuple[Floats, Floats]:
    """Positive, finite magnitudes, and the factors 1, -1, 0, inf or NaN that make the values of them."""
    size = np.where(np.isfinite(values) & (values != 0), np.abs(values), 1)
    return size, values / size


def _log2_ratio(above: Floats, below: Floats) -> Floats:
    (above, above_bits), (below, below_bits) = np.frexp(above), np.frexp(below)
    logarithms: Floats = np.log2(above / below) + (above_bits - below_bits)
    return logarithms


def _shifted(values: Floats, shift: Floats) -> Floats:
    """``values * 2**shift``."""
    (mantissa, bits), shift = np.frexp(values), shift.clip(-_FAR_OUT, _FAR_OUT)
    whole = np.rint(shift)
    shifted: Floats = np.ldexp(mantissa * np.exp2(shift - whole), bits + whole.astype(np.int32))
    return shifted


def _taps(window: Window, in_size: int, outputs: Ints) -> Windows:
    return Windows.inside(in_size, outputs * window.stride - window.before, window.size, window.dilation)


def _covers(window: Window, out_size: int, inputs: Ints) -> Windows:
    """The outputs whose undilated windows hold each input."""
    first, last = ((inputs + window.before + shift) // window.stride for shift in (window.stride - window.size, 0))
    return Windows.inside(out_size, first, last - first + 1, 1)


def _pooled(
    terms: _Sums,
    exponent: float,
    reach: Callable[[Window, int, Ints], Windows],
    axes: dict[int, Window],
    term_shape: Sequence[int],
    sum_shape: Sequence[int],
) -> _Sums:
    """The sums of `terms` along each of the axes in turn. A sum takes the scale whose power is the largest."""
    extreme, neutral = (np.maximum, 0.0) if exponent > 0 else (np.minimum, np.inf)

    def added(scale: Floats, shift: Floats, total: Floats) -> _Scaled:
        """Down the columns."""
        scale = np.where(total == 0, neutral, scale)
        common = extreme.reduce(scale)
        common[common == neutral] = 1
        shift = shift + exponent * _log2_ratio(scale, common)  # It is -inf where the total is 0.
        top = shift.max(0)
        top[top == -np.inf] = 0
        return common, top, np.where(np.isinf(total), total, total * np.exp2(shift - top)).sum(0)

    def along(axis: int, terms: _Sums, places: Ints) -> _Scaled:
        inner, size, dilation = math.prod(sum_shape[axis + 1 :]), term_shape[axis], axes[axis].dilation
        lines, within = np.divmod(places, inner)
        lines, at = np.divmod(lines, sum_shape[axis])
        taps = reach(axes[axis], size, at)
        # Numbered down one line after another, and by remainders of the dilation, each window's taps are consecutive.
        grid = math.prod(term_shape[:axis]), inner, dilation, -(-size // dilation)
        starts = np.ravel_multi_index((lines, within, taps.first % dilation, taps.first // dilation), grid)
        order = np.argsort(starts, kind="stable")
        starts, counts = starts[order], taps.count[order]
        del lines, within, at, taps
        # Those that no window has are skipped. Overlapping windows share the others, so each is computed once.
        reached = np.maximum.accumulate(starts + counts)
        skipped = np.maximum(starts - np.append(0, reached[:-1]), 0).cumsum()
        starts, reached = starts - skipped, reached - skipped

        def places_of(piece: range) -> Ints:
            numbers = np.arange(piece.start, piece.stop)
            numbers += skipped[np.searchsorted(reached, numbers, "right")]
            lines, within, remainder, row = np.unravel_index(numbers, grid)
            places: Ints = (lines * size + row * dilation + remainder) * inner + within
            return places

        sums = np.repeat(_NOTHING, len(places), 1)
        for piece in in_pieces(range(reached[-1]), _PLACES_AT_ONCE):
            table = np.append(np.stack(terms(places_of(piece))), _NOTHING, 1)
            windows = range(np.searchsorted(reached, piece.start, "right"), np.searchsorted(starts, piece.stop))
            k = np.arange(min(counts.max(), len(piece)))[:, None]
            for some in in_pieces(windows, max(_TAPS_AT_ONCE // len(k), 1)):
                part = slice(some.start, some.stop)
                numbers = starts[part].clip(piece.start) + k
                is_tap = numbers < (starts[part] + counts[part]).clip(max=piece.stop)
                rows = table[:, np.where(is_tap, numbers - piece.start, -1)]
                sums[:, order[part]] = added(*np.append(sums[:, None, order[part]], rows, 1))
        return sums[0], sums[1], sums[2]

    for axis in reversed(axes):
        terms = partial(along, axis, terms)
    return terms
