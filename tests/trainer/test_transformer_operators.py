"""The converted operators give what ONNX defines, also where no shape is known in advance."""

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from host_trainer.victims.onnx_conversion import call, convert
from host_trainer.victims.onnx_transformer_operators import register_transformer_operators


@pytest.mark.parametrize(
    "body",
    [
        "y = CumSum(x, axis)",
        "y = CumSum<reverse = 1>(x, axis)",
        "y = CumSum<exclusive = 1>(x, axis)",
        "r = Reshape(x, flat) y = Flatten(r)",
        "y = Flatten<axis = 0>(x)",
        "s = Shape(x) r = Reshape(x, s) y = LayerNormalization(r, scale, scale)",
    ],
)
def test_an_operator_follows_the_standard(body):
    constants = "int64 axis = {1}, int64[1] flat = {-1}, float[3] scale = {1, 2, 3}"
    graph = f"g (float[n, m, 3] x) => (float[a, b] y) <{constants}> {{ {body} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    model.graph.output[0].type.tensor_type.ClearField("shape")
    values = np.random.default_rng(0).random((2, 4, 3), np.float32)
    if "reverse" in body:
        expected = values[:, ::-1].cumsum(1)[:, ::-1]
    else:
        (expected,) = ReferenceEvaluator(model).run(None, {"x": values})
    register_transformer_operators()
    (found,) = call(convert(model), torch.from_numpy(values))
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-5)
