"""Synthetic footage: a red figure that walks across gray, as video files and MOT folders."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from tests.support.datasets import HEIGHT, WIDTH, put


def figure_box(number):
    return (10 + number % 50, 20, 60 + number % 50, 80)


def picture(number, has_figure=True):
    """Its bottom rows spell its number in ten bits."""
    pixels = np.full((HEIGHT, WIDTH, 3), 115, np.uint8)
    if has_figure:
        x1, y1, x2, y2 = figure_box(number)
        pixels[y1:y2, x1:x2] = (230, 20, 20)
    pixels[-8:] = np.repeat([200 if number >> bit & 1 else 40 for bit in range(10)], WIDTH // 10)[:, None]
    return pixels


def number_of(image):
    levels = np.asarray(image)[-3, WIDTH // 20 :: WIDTH // 10, 1]
    return sum(int(level > 120) << bit for bit, level in enumerate(levels))


def write_video(path, times, codec="mpeg4", absent=(), rotation=0, **container_options):
    with av.open(path, "w", container_options=container_options) as container:
        stream = container.add_stream(codec, rate=10, options={"g": "12", "bf": "2", "b": "400k"})
        stream.width, stream.height, stream.pix_fmt = WIDTH, HEIGHT, "yuv420p"
        if path.suffix != ".avi":
            stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        for number, seconds in enumerate(times):
            frame = av.VideoFrame.from_ndarray(picture(number, number not in absent), format="rgb24")
            frame.pts, frame.time_base = round(1000 * seconds), Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def steady(count):
    return [number / 10 for number in range(count)]


def write_mot(folder, count, rows=None):
    """Without `rows`, the figure is track 4."""
    (folder / "img1").mkdir(parents=True)
    for number in range(count):
        Image.fromarray(picture(number)).save(folder / f"img1/{number + 1:06d}.png")
    if rows is None:
        rows = [f"{n + 1},4,{figure_box(n)[0]},20,50,60,1,1,1" for n in range(count)]
    info = f"[Sequence]\nimDir=img1\nframeRate=10\nseqLength={count}\nimWidth={WIDTH}\nimHeight={HEIGHT}\n"
    return put(folder, {"seqinfo.ini": info, **({"gt/gt.txt": "\n".join(rows) + "\n"} if rows else {})})
