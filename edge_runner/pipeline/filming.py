"""Shows a frame and its patches through a camera model. The trainer's twin is tested against this one."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from PIL import Image

from edge_runner.core.images import Pixels
from edge_runner.core.protocol import Staging
from edge_runner.pipeline.camera import CameraDraw, Sensor, Values, WornPatch, draw_camera
from edge_runner.pipeline.compositor import Paste, resized_patch
from edge_runner.pipeline.stages import Frame, Seed

# Keeps these draws apart from those of --eot and of a defence.
_STREAM = 2


def stage_patches(
    frame: Frame, patches: Sequence[Pixels | None], staging: Staging, seed: Seed
) -> list[Frame]:
    """The frame with each patch on all of its targets, under one draw. None is no patch."""
    if staging.camera == "none":
        return [Paste(patch, staging.scale, staging.eot).apply(frame, seed) for patch in patches]
    truths = [target.box for target in frame.scene.targets]
    draw = draw_camera(staging.camera, frame.pixels, truths, staging.scale, [*seed, _STREAM])
    scene = frame.scene._replace(footprints=tuple(worn.placement.footprint for worn in draw.worn))
    return [frame._replace(pixels=film(frame.pixels, patch, draw), scene=scene) for patch in patches]


def film(frame: Pixels, patch: Pixels | None, draw: CameraDraw) -> Pixels:
    return _through_sensor(frame if patch is None else _wearing(frame, patch, draw.worn), draw.sensor)


def _wearing(frame: Pixels, patch: Pixels, worn: Sequence[WornPatch]) -> Pixels:
    result = frame.copy()
    for each in worn:
        printed = resized_patch(patch, each.placement.side) @ each.colours.T + np.float32(255 * each.black)
        layer = _sampled(np.pad(printed, [(0, 0), (0, 0), (0, 1)], constant_values=1), each.grid)
        colour, opacity = np.split(layer, [3], axis=2)
        blended = colour * each.shading[..., None] + (1 - opacity) * result[each.window]
        result[each.window] = np.rint(blended).clip(0, 255)
    return result


def _sampled(layer: Values, grid: Values) -> Values:
    """Bilinear, and zero outside. Pillow has no such warp, and a board has no SciPy."""
    side = len(layer)
    padded = np.pad(layer, [(1, 2), (1, 2), (0, 0)])
    position = ((grid + 1) * (side / 2) + 0.5).clip(0, side + 1)
    corner = position.astype(np.intp)
    after = (position - corner).astype(np.float32)
    shares = 1 - after, after
    total = np.zeros((*grid.shape[:2], layer.shape[2]), np.float32)
    for right, down in product((0, 1), repeat=2):
        weight = shares[right][..., :1] * shares[down][..., 1:]
        total += weight * padded[corner[..., 1] + down, corner[..., 0] + right]
    return total


def _through_sensor(frame: Pixels, sensor: Sensor) -> Pixels:
    image, bilinear = Image.fromarray(frame), Image.Resampling.BILINEAR
    distant = np.asarray(image.resize(sensor.reduced, bilinear).resize(image.size, bilinear))
    exposed = np.rint(sensor.blur.filtered(distant) * sensor.gains + sensor.noise).clip(0, 255)
    return sensor.jpeg.filtered(exposed.astype(np.uint8))
