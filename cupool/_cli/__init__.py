"""The ``cupool`` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import check, demo, info


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cupool", description="Pooling and image resizing on CUDA and the CPU.")
    commands = parser.add_subparsers(dest="command", required=True)
    demo_parser = commands.add_parser("demo", help="pool and resize a picture, check a gradient, and print times")
    demo_parser.add_argument("image", metavar="IMAGE", nargs="?", type=Path, help="a photo (default: a zone plate)")
    demo_parser.add_argument(
        "-o", "--output", type=Path, default="cupool-demo.png", help="the picture to write (default: %(default)s)"
    )
    commands.add_parser("check", help="compare every available back end with float64")
    commands.add_parser("info", help="print versions, devices and the instruction set")
    options = parser.parse_args(arguments)
    try:
        if options.command == "demo":
            return demo.run(options.image, options.output)
        return check.run() if options.command == "check" else info.run()
    except (ImportError, OSError) as error:
        print(f"cupool {options.command}: {error}", file=sys.stderr)
        return 1
