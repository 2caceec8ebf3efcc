"""One GPU: its compiled kernels, the tables kept on it, and its launches."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import cupy
from numpy.typing import NDArray

from .context import Context, beside_captures, is_capturing, making_room
from .launch import Launch, Misaligned, Role, Run
from .sources import source
from .structs import BLOCK_SIZE, VEC128_BYTES, Struct
from .tables import Block, Pool, Tables, stream_key

# A tile takes a sixth of a multiprocessor's shared memory, so that four blocks leave a third of it as cache. Four of
# the smallest still fit on sm_75, and the largest, with a seventh to spare, needs no opt-in.
_TILE_SIZES = (14 * 1024, 40 * 1024)

_MOST_BLOCKS = 2**31 - 1

_Built = TypeVar("_Built")


def instance(template: str, *arguments: str | int | bool) -> str:
    """The C++ name of a template's instance."""
    return f"{template}<{', '.join(each if isinstance(each, str) else str(each).lower() for each in arguments)}>"


def check_block_count(blocks: int) -> None:
    if blocks > _MOST_BLOCKS:
        raise MemoryError(f"the arrays need {blocks} blocks, which are too many for one launch; split the batch")


class Kernel(NamedTuple):
    """One instance of a kernel template. It names no size, so a new size costs no compilation."""

    file: str
    name: str
    arguments: tuple[str | int | bool, ...]
    parameters: Struct
    #: What the kernel gets for each of the pointers before its struct. One that it does not touch may get any array.
    arrays: tuple[Role, ...] = ("source", "target")

    @property
    def expression(self) -> str:
        return instance(self.name, *self.arguments)

    @property
    def code(self) -> str:
        """The driver checks no argument, so the compiler is made to check the kernel's signature."""
        types = [f"Array{number}" for number in range(len(self.arrays))]
        signature = ", ".join([*(f"{name}*" for name in types), self.parameters.name])
        checks = [
            f"static_assert(kBlockSize == {BLOCK_SIZE});",
            "template <typename> constexpr bool kTakesArguments = false;",
            f"template <{', '.join(f'typename {name}' for name in types)}>",
            f"constexpr bool kTakesArguments<void({signature})> = true;",
            f"static_assert(kTakesArguments<decltype({self.expression})>);",
            *self.parameters.assertions(),
        ]
        return "\n".join([source(self.file), *checks])


class Device:
    def __init__(self, number: int) -> None:
        with cupy.cuda.Device(number) as device:
            attributes = device.attributes
            self.multiprocessors: int = attributes["MultiProcessorCount"]
            #: With fewer blocks than this, a multiprocessor has nothing to do while one waits at a barrier.
            self.fewest_blocks = 2 * self.multiprocessors
            self.cache_size: int = attributes["L2CacheSize"]
            #: Bytes of shared memory that a block should aim for.
            self.tile_size = min(
                max(attributes["MaxSharedMemoryPerMultiprocessor"] // 6, _TILE_SIZES[0]), _TILE_SIZES[1]
            )
            self.context = Context(number)
        self.pool = Pool(self.context)
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self.kernels: dict[str, Kernel] = {}  # those compiled so far, by their mangled names
        self._copies_at_once = True
        self._forced: str | None = None
        self._offered: list[str] | None = None

    def choose(self, candidates: Mapping[str, Callable[[], _Built]]) -> _Built:
        """Build one of a primitive's candidate launches: the first, unless another is being tested or timed.

        Each must be right for the arguments at hand. A primitive may choose several times, as for two passes, and a
        name then picks its candidate wherever it is offered.
        """
        if self._offered is not None:
            self._offered += [name for name in candidates if name not in self._offered]
            if self._forced is not None and self._forced in candidates:
                return candidates[self._forced]()
        return next(iter(candidates.values()))()

    def forcing(self, name: str | None, offered: list[str]) -> Device:
        """The same device, whose `choose` takes the candidate of that name and adds all names to `offered`."""
        forced = copy.copy(self)
        forced._forced, forced._offered = name, offered
        return forced

    def deferring_copies(self) -> Device:
        """The same device, whose `upload` leaves every copy to the launches."""
        deferring = copy.copy(self)
        deferring._copies_at_once = False
        return deferring

    def upload(self, *arrays: NDArray[Any] | bytes) -> Tables:
        """Arrays for launches to read. They are copied in the order of the current stream, and of any other at need."""
        tables, stream = Tables(self.pool, arrays, VEC128_BYTES), cupy.cuda.get_current_stream().ptr
        if (
            self._copies_at_once
            and cupy.cuda.driver.ctxGetCurrent() == self.context.handle
            and not is_capturing(stream)
        ):
            tables.copy_for(stream, stream_key(stream))
        return tables

    def stage(self, data: bytes, stream: int, room: int = 0) -> Block:
        """A `Pool.upload` for one call's launches on this stream. It may be dropped as soon as they are submitted."""
        return self.context.run_inside(lambda: self.pool.upload(data, stream, stream_key(stream), room))

    def launcher(
        self,
        kernel: Kernel,
        blocks: int,
        values: dict[str, Any],
        tables: Tables | None = None,
        shared_size: int = 0,
        misaligned: Misaligned | None = None,
        threads: int = BLOCK_SIZE,
    ) -> Run:
        """A step's `run` that launches the kernel with these parameters. It takes an `aux` if the kernel does."""
        check_block_count(blocks)
        function, struct = self._function(kernel), kernel.parameters.pack(values)
        launch = Launch(
            self.context,
            function.ptr,
            blocks,
            threads,
            shared_size,
            kernel.arrays,
            kernel.parameters,
            struct,
            tables,
            misaligned,
        )
        return launch.run_with_aux if "aux" in kernel.arrays else launch.run

    def _function(self, kernel: Kernel) -> Any:
        key = kernel.name, kernel.arguments, len(kernel.arrays)
        if key not in self._compiled:
            with beside_captures():
                name, function = self.context.run_inside(making_room, _load, kernel)
            self.kernels[name] = kernel
            # Of two threads, the first one's stays: a function is valid only while its module lives.
            self._compiled.setdefault(key, function)
        return self._compiled[key]


def _load(kernel: Kernel) -> tuple[str, Any]:
    """The kernel's mangled name and its function, on the current device."""
    compiled = cupy.RawModule(code=kernel.code, name_expressions=[kernel.expression]).get_function(kernel.expression)
    return compiled.name, compiled.kernel
