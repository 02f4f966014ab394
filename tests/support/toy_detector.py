"""A detector with set weights, in each YOLO layout: it boxes what is red, and blue lowers its score."""

import onnx
import torch
from torch import nn

SIZE = 64
_ROWS = {"yolov5": 252, "yolov8": 84, "end-to-end": 10}


class Toy(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.layout = layout
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(),
            nn.Conv2d(8, 2, 3, padding=1),
        )  # fmt: skip
        for parameter in self.requires_grad_(False).parameters():
            parameter.zero_()
        first, second, last = self.layers[::2]
        for channel in range(3):
            first.weight[channel, channel, 1, 1] = second.weight[channel, channel, 1, 1] = 1
        last.weight[0, :3, 1, 1] = torch.tensor([30.0, -15, -15])
        last.weight[1, :3, 1, 1] = torch.tensor([-5.0, -5, 10])
        last.bias[:] = torch.tensor([-14.0, -4])
        self.register_buffer("positions", torch.arange(SIZE) + 0.5)
        self.register_buffer("others", torch.linspace(0.2, 0.1, _ROWS[layout] - 1)[None, :, None])

    def forward(self, images):
        red, blue = self.layers(images).sigmoid().unbind(1)
        mass = red.sum((1, 2)) + 1e-3
        centres, sides = [], []
        for profile in (red.sum(1), red.sum(2)):
            centre = (profile * self.positions).sum(1) / mass
            variance = (profile * (self.positions - centre[:, None]) ** 2).sum(1) / mass
            centres.append(centre)
            sides.append((12 * variance + 16).sqrt())
        score = (5 - 300 / (mass + 1) - 25 * blue.sum((1, 2)) / (mass + 50)).sigmoid()
        (x, y), (w, h), zero = centres, sides, 0 * score
        columns = {
            "yolov5": [x, y, w, h, score, zero + 0.99, zero + 0.01],
            "yolov8": [x, y, w, h, score, zero + 0.002],
            "end-to-end": [x - w / 2, y - h / 2, x + w / 2, y + h / 2, score, zero],
        }[self.layout]
        best = torch.stack(columns, dim=1)[:, None]
        table = torch.cat([best, best * self.others], dim=1)
        return table.transpose(1, 2) if self.layout == "yolov8" else table


def export_toy(path, layout):
    example = torch.rand(1, 3, SIZE, SIZE)
    torch.onnx.export(
        Toy(layout).eval(), (example,), path, input_names=["images"], external_data=False, verbose=False
    )
    return edited(path, path, names="{0: 'person', 1: 'dog'}")


def edited(source, destination, tail=None, **metadata):
    """A copy with other metadata. `tail` is ONNX text that makes the output `y` from the old one, `x`."""
    model = onnx.load(source)
    if metadata:
        onnx.helper.set_model_props(model, {key: value for key, value in metadata.items() if value})
    if tail:
        extra = onnx.parser.parse_graph(f"tail (float x) => (float y) {{ {tail} }}")
        for node in extra.node:
            node.input[:] = [model.graph.output[0].name if name == "x" else name for name in node.input]
        model.graph.node.extend(extra.node)
        model.graph.output[0].name = "y"
        model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, destination)
    return destination
