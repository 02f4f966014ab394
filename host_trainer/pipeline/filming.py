"""The differentiable twin of the runner's camera model: the same draw and pixels, with a gradient."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2.functional import gaussian_blur, resize

from edge_runner.pipeline import CameraDraw, Sensor, WornPatch
from host_trainer.pipeline.compositor import resized, to_device, to_pixels, to_tensor


def film(frame: Tensor, patch: Tensor, draw: CameraDraw) -> Tensor:
    """`frame` is (3, height, width) and `patch` (3, P, P), both from 0 to 1."""
    return _through_sensor(_wearing(frame, patch, draw.worn), draw.sensor)


def _wearing(frame: Tensor, patch: Tensor, worn: Sequence[WornPatch]) -> Tensor:
    result = frame.clone()
    for each in worn:
        if not each.shading.size:
            continue
        grid, shading, colours = (to_device(v, patch.device) for v in (each.grid, each.shading, each.colours))
        small = resized(patch[None], each.placement.side)
        printed = functional.conv2d(small, colours[..., None, None]) + each.black
        layer = functional.pad(printed, [0, 0, 0, 0, 0, 1], value=1)
        colour, opacity = functional.grid_sample(layer, grid[None], align_corners=False)[0].split([3, 1])
        rows, columns = each.window
        blended = colour * shading + (1 - opacity.detach()) * result[:, rows, columns]
        result[:, rows, columns] = blended.clamp(0, 1)
    return result


def _through_sensor(frame: Tensor, sensor: Sensor) -> Tensor:
    distant = resize(resize(frame, [sensor.reduced.height, sensor.reduced.width]), list(frame.shape[1:]))
    blurred = gaussian_blur(distant, [len(sensor.blur.weights)] * 2, [sensor.blur.sigma] * 2)
    gains, noise = (to_device(v, frame.device) for v in (sensor.gains, np.moveaxis(sensor.noise, 2, 0)))
    exposed: Tensor = (blurred * gains[:, None, None] + noise / 255).clamp(0, 1)
    # JPEG's rounding has no gradient, so the real codec gives the pixels and the gradient passes it by.
    return to_tensor(sensor.jpeg.filtered(to_pixels(exposed)), frame.device) + (exposed - exposed.detach())
