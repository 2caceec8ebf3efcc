"""Draw the manual's pictures."""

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


def draw_borders(side: int = 48) -> None:
    y, x = np.mgrid[:side, :side] / side
    picture = np.stack([x, y, np.hypot(x - 0.3, y - 0.35) < 0.2], axis=-1) * 0.8 + 0.1
    borders = ["edge", "reflect", "symmetric", "wrap", "constant"]
    figure, panels = plt.subplots(1, len(borders), figsize=(9, 2.1), layout="constrained")
    coarse, margin = cupool.resize(picture, (8, 8), axes=(0, 1)), 4  # Few pixels show how the two mirrors differ.
    for panel, border in zip(panels, borders, strict=True):
        box = [(-margin, 8 + margin)] * 2
        panel.imshow(cupool.resize(coarse, 8 + 2 * margin, axes=(0, 1), box=box, border=border, fill=0.9))
        panel.add_patch(plt.Rectangle((margin - 0.5, margin - 0.5), 8, 8, fill=False, edgecolor="black"))
        panel.set(title=border, xticks=[], yticks=[])
    figure.savefig(HERE / "borders.png", dpi=80)


def draw_vote(side: int = 160, ratio: int = 8) -> None:
    y, x = np.mgrid[:side, :side] / side
    labels = np.select([np.hypot(x - 0.4, y - 0.4) < 0.27, y > 0.65 + 0.1 * np.sin(9 * x)], [1, 2]).astype(np.uint8)
    random = np.random.default_rng(0)
    labels = np.where(random.random(labels.shape) < 0.1, random.integers(4, size=labels.shape), labels)
    size = (side // ratio,) * 2
    results = {
        "labels": labels,
        'resize(filter="nearest")': cupool.resize(labels, size, filter="nearest"),
        "resize_labels": cupool.resize_labels(labels, size),
    }
    figure, panels = plt.subplots(1, len(results), figsize=(7.5, 2.8), layout="constrained")
    for panel, (title, result) in zip(panels, results.items(), strict=True):
        panel.imshow(result, cmap="tab10", vmin=0, vmax=9, interpolation="nearest")
        panel.set(title=title, xticks=[], yticks=[])
    figure.savefig(HERE / "vote.png", dpi=80)


if __name__ == "__main__":
    draw_grids()
    draw_aliasing()
    draw_borders()
    draw_vote()
