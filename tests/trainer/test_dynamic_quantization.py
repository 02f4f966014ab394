"""Files as ONNX Runtime's quantize_dynamic writes them, and heads that list only their best pairs."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime.quantization import QuantType, quantize_dynamic
from torch import nn

from edge_runner import InputError, measure
from edge_runner.datasets.selection import load_datasets
from edge_runner.loading.sources import resolve_source
from edge_runner.pipeline.compositor import load_frame
from edge_runner.runtimes.onnx_session import CPU_PROVIDER, open_session
from host_trainer import train_patch
from host_trainer.pipeline.compositor import to_tensor
from host_trainer.victims import onnx_dynamic
from host_trainer.victims.loading import load_victim
from host_trainer.victims.onnx_conversion import call, convert
from host_trainer.victims.onnx_graph import load_with_plain_weights
from host_trainer.victims.onnx_reference import outputs_beside, run_reference, unrounded
from host_trainer.victims.onnx_rounding import ToDynamicGrid
from tests.support.shared import COCO, SHARED, needs_shared
from tests.support.toy_detector import edited
from tests.trainer.build_copies import CPU


class Layers(nn.Module):
    """One of each thing that the quantizer rewrites."""

    def __init__(self):
        super().__init__()
        self.biased, self.grouped = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, groups=4, bias=False)
        self.linear, self.table = nn.Linear(8, 6), nn.Embedding(16, 6)

    def forward(self, images):
        rows = self.linear(self.grouped(self.biased(images).relu()).flatten(2).transpose(1, 2))
        rows = rows + self.table((images[0, 0, 0, :9] > 0.5).long())
        return (rows @ rows.transpose(1, 2)).softmax(-1) @ rows


class BestPairs(nn.Module):
    """An end-to-end head over 64 cells, in which three other classes crowd the person out of the list."""

    def __init__(self):
        super().__init__()
        self.cells = nn.Conv2d(3, 8, 8, 8)
        self.cells.bias.data[4] = -8

    def forward(self, images):
        table = self.cells(images).sigmoid().flatten(2).transpose(1, 2)
        boxes = 32 * table[..., :4] + torch.tensor([0, 0, 32, 32])
        best, pairs = table[..., 4:].flatten(1).topk(10)
        chosen = boxes.gather(1, (pairs // 4)[..., None].repeat(1, 1, 4))
        return torch.cat([chosen, best[..., None], (pairs % 4)[..., None].float()], -1)


def exported(network_class, side, path):
    torch.manual_seed(0)
    network, example = network_class().eval(), (torch.rand(1, 3, side, side),)
    torch.onnx.export(network, example, path, external_data=False, verbose=False)
    return path


def quantized(source, path, **options):
    model = onnx.load(source)
    del model.graph.value_info[:]
    quantize_dynamic(model, path, **options)
    return path


def victim_of(path):
    return load_victim(resolve_source(path).as_given, CPU)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    return exported(Layers, 10, tmp_path_factory.mktemp("layers") / "layers.onnx")


@pytest.mark.parametrize("weight_type", [QuantType.QInt8, QuantType.QUInt8])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("only_weights", [False, True])
def test_each_layer_rounds_as_onnx_runtime_does(layers, tmp_path, weight_type, per_channel, only_weights):
    options = {"weight_type": weight_type, "extra_options": {"MatMulConstBOnly": only_weights}}
    path = quantized(layers, tmp_path / "q.onnx", per_channel=per_channel, **options)
    model = load_with_plain_weights(path)
    assert {"ConvInteger", "MatMulInteger"} <= {node.op_type for node in model.graph.node}
    frames = torch.rand(2, 3, 10, 10, generator=torch.Generator().manual_seed(0))
    references, copy = run_reference(path, model, frames), convert(model)
    for reference in references:
        assert outputs_beside(reference, copy)[0].numpy() == pytest.approx(reference.outputs[0], abs=1e-5)
        with unrounded(copy):
            plain = call(copy, reference.frame)[0].detach().numpy()
        assert plain != pytest.approx(reference.outputs[0], abs=1e-4)


@pytest.mark.parametrize(
    "values", [[-1, 0.3, 1], [0.2, 0.71, 3], [-5, -0.4, -2], [0, 0, 0], [-127.5, 2.5, 127.5]]
)
def test_the_grid_is_the_operators_and_passes_the_whole_gradient(values, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]> grid (float[3] x) => (float[3] y) {
        q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "grid.onnx")
    (expected,) = open_session(tmp_path / "grid.onnx", CPU_PROVIDER, 1).run(None, {"x": np.float32(values)})
    given = torch.tensor(values, dtype=torch.float32, requires_grad=True)
    rounded = ToDynamicGrid("q")(given)
    assert rounded.tolist() == expected.tolist()
    assert torch.autograd.grad(rounded.sum(), given)[0].tolist() == [1, 1, 1]


def test_a_patch_breaks_a_dynamically_quantized_file(toy, figures, tmp_path):
    path = quantized(toy, tmp_path / "q.onnx")
    trained = train_patch(path, figures, recipe="fast", passes=40, patch_size=16)
    (run,) = measure(path, data=figures)["runs"]
    assert trained["held_out"]["casr"] == run["casr"] == 1


def test_a_frame_is_rounded_without_regard_to_its_batch(tmp_path):
    victim = victim_of(quantized(exported(BestPairs, 64, tmp_path / "m.onnx"), tmp_path / "q.onnx"))
    frames = torch.rand(2, 3, 64, 64) * torch.tensor([1, 0.1]).view(2, 1, 1, 1)
    assert victim.proposals(frames).logits[1].equal(victim.proposals(frames[1:]).logits[0])


def test_a_copy_that_misreads_the_weights_is_refused(toy, tmp_path, monkeypatch):
    right = onnx_dynamic._Rewriter._dequantized
    monkeypatch.setattr(onnx_dynamic._Rewriter, "_dequantized", lambda *given: 1.02 * right(*given))
    with pytest.raises(InputError, match="differ from ONNX Runtime's"):
        victim_of(quantized(toy, tmp_path / "q.onnx"))


@pytest.mark.parametrize("result", ["f = Cast<to = 1>(q) y = Mul(f, s)", "f = Cast<to = 1>(z) y = Add(x, f)"])
def test_other_uses_of_a_dynamic_grid_are_refused(toy, tmp_path, result):
    with pytest.raises(InputError, match="dynamic scales in another way"):
        victim_of(edited(toy, tmp_path / "odd.onnx", f"q, s, z = DynamicQuantizeLinear(x) {result}"))


def test_a_class_that_an_end_to_end_head_does_not_list_keeps_its_gradient(tmp_path):
    victim = victim_of(exported(BestPairs, 64, tmp_path / "m.onnx"))
    frame = torch.rand(1, 3, 64, 64, requires_grad=True)
    assert victim(frame)[0][..., 5].all(), "no row is of class 0"
    torch.manual_seed(0)
    expected = BestPairs().cells(frame)[:, 4].flatten(1)
    logits = victim.proposals(frame).logits
    assert torch.allclose(logits, expected, atol=1e-3)
    assert torch.autograd.grad(logits.sum(), frame)[0].all()


def test_a_head_that_cannot_be_opened_draws_a_warning(toy_models, caplog):
    victim_of(toy_models["end-to-end"])
    assert "lists no person gives no gradient" in caplog.text


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize(("name", "candidates"), [("yolo11n-int8", 2100), ("yolo26n-int8", 8400)])
def test_real_files_are_copied_with_every_candidate(name, candidates):
    """Loading compares each layer with ONNX Runtime's."""
    victim = victim_of(SHARED / f"models/{name}.onnx")
    sample = load_datasets(COCO, "train", limit=1)[0].samples[0]
    frame = to_tensor(load_frame(sample, victim.spec.size, "stretch").pixels[None], CPU).requires_grad_()
    logits = victim.proposals(frame).logits
    assert logits.shape == (1, candidates)
    listed = victim.spec.class_scores(victim.spec.split(victim(frame))[1])
    assert logits.max().sigmoid().item() == pytest.approx(listed.max().item(), abs=1e-4)
    assert torch.autograd.grad(logits.max(), frame)[0].any()
