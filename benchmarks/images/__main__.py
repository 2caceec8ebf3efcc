"""Time cupool.pil.resize against Pillow and cupool.preprocess against torch, or time or model their CUDA kernels."""

from __future__ import annotations

import argparse

from ..devices import Unavailable
from ..devices.gpu import require_real_gpu
from ..machine import describe_machine, versions
from ..model.command import install_simulated_gpu, print_modelled
from ..report import listing
from .jobs import jobs

_IMAGES_ON_A_GPU = 32


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.images", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="FILTER", help="run only the jobs whose names contain all of these")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--cuda", action="store_true", help="time batches on the current GPU, against a copy")
    where.add_argument("--model", action="store_true", help="time nothing: model the CUDA kernels' efficiency")
    parser.add_argument("--threads", type=int, default=1, help="CPU threads of cupool and of torch (default: 1)")
    parser.add_argument("--seconds", type=float, default=1.0, help="time spent timing each job (default: 1)")
    options = parser.parse_args()
    if not (1 <= options.threads <= 1024 and 0 < options.seconds < float("inf")):
        parser.error("--threads must be from 1 to 1024, and --seconds positive")
    every_job = jobs(_IMAGES_ON_A_GPU if options.model or options.cuda else 1)
    chosen = [job for job in every_job if all(word in job.name for word in options.words)]
    if not chosen:
        parser.error(f"no job's name contains {' and '.join(map(repr, options.words))}")

    if options.model:
        if not install_simulated_gpu():
            return 1
        from .modelled import model

        return print_modelled([job.name for job in chosen], map(model, chosen))
    if options.cuda:
        try:
            require_real_gpu()
        except Unavailable as error:
            parser.exit(1, f"{parser.prog}: error: {error}\n")
    print(listing(describe_machine()), listing(versions()), sep="\n")
    if options.cuda:
        from . import on_gpu

        on_gpu.time_jobs(chosen, options.seconds)
    else:
        from . import timed

        timed.time_jobs(chosen, options.threads, options.seconds)
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
