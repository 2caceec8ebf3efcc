"""Draw the pictures of conventions.rst."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import cupool
from cupool._cli.pictures import write_side_by_side, zone_plate

HERE = Path(__file__).parent


def draw_grids(inputs: int = 6, outputs: int = 4) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cupool"})
    figure, panels = plt.subplots(2, figsize=(7, 2.8), sharex=True, layout="constrained")
    for panel, aligned in zip(panels, (False, True), strict=True):
        ramp = np.arange(float(inputs))[None, None]  # resizing a ramp gives the outputs' coordinates
        centres = cupool.interpolate(ramp, outputs, mode="linear", align_corners=aligned)[0, 0]
        for row, points, colour in ((1, ramp[0, 0], "#c6dbef"), (0, centres, "#fdd0a2")):
            width = points[1] - points[0]
            panel.barh(row, width, left=points - width / 2, color=colour, edgecolor="grey")
            panel.plot(points, np.full(len(points), row), "k.")
        panel.set(title=f"align_corners={aligned}", yticks=[0, 1], yticklabels=["output", "input"], frame_on=False)
    figure.savefig(HERE / "grids.svg", metadata={"Date": None})


def draw_aliasing() -> None:
    x = zone_plate(1024)[None].transpose(0, 3, 1, 2)
    results = {f"antialias={on}": cupool.interpolate(x, 256, mode="bilinear", antialias=on) for on in (False, True)}
    write_side_by_side({caption: y[0].transpose(1, 2, 0) for caption, y in results.items()}, HERE / "aliasing.png")


if __name__ == "__main__":
    draw_grids()
    draw_aliasing()
