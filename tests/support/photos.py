"""Random 8-bit images, and what Pillow makes of them."""

import numpy as np
from PIL import Image

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
WIDE_MODES = [mode for mode in Image.MODES if mode[0] in "IF"]
EIGHT_BIT_MODES = [mode for mode in Image.MODES if mode not in WIDE_MODES]


def photo(random, height, width, channels):
    """Noise with many values at each end of the range, which makes filters overshoot and alpha take its corners."""
    return random.integers(-100, 356, (height, width, channels)).clip(0, 255).astype(np.uint8)


def to_pillow(pixels):
    return Image.frombytes(MODES[pixels.shape[2]], pixels.shape[1::-1], pixels.tobytes())


def picture(random, mode, height, width):
    """Noise in any mode. That of I is not so large that a filter's overshoot would overflow."""
    if mode in WIDE_MODES:
        values = random.uniform(-0.3, 1.3, (height, width)).clip(0, 1)
        values = values * 65535 if ";" in mode else (values - 0.5) * 2.0 ** random.integers(3, 30)
        return Image.frombytes(
            mode, (width, height), values.astype(np.asarray(Image.new(mode, (1, 1))).dtype).tobytes()
        )
    image = Image.frombytes(mode, (width, height), photo(random, height, width, 4).tobytes())
    if mode in ("P", "PA"):
        image.putpalette(random.bytes(768))
    return image


def pillows_resize(pixels, size, resample, box=None):
    return np.atleast_3d(np.asarray(to_pillow(pixels).resize(size, int(resample), box)))


def random_box(random, width, height):
    """None, whole pixels, quarters of them, or any fractions."""
    kind = random.integers(4)
    xs, ys = (np.sort(random.uniform(0, size, 2)) for size in (width, height))
    edges = np.array([xs[0], ys[0], xs[1], ys[1]])
    return [None, *(tuple(each.tolist()) for each in (edges.round(), (edges * 4).round() / 4, edges))][kind]
