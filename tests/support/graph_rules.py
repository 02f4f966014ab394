"""What each precision's graph must look like, stated apart from the exporter's own checker."""

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper


def tensor_types(model):
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    values = [*graph.input, *graph.value_info, *graph.output]
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return types | {tensor.name: tensor.data_type for tensor in graph.initializer}


def assert_portable(model):
    onnx.checker.check_model(model)
    assert {entry.domain: entry.version for entry in model.opset_import}[""] <= 17
    assert {node.domain for node in model.graph.node} == {""}
    types = tensor_types(model)
    assert TensorProto.DOUBLE not in types.values()
    assert {types[value.name] for value in [*model.graph.input, *model.graph.output]} == {TensorProto.FLOAT}


def assert_mixed_precision(model):
    assert_portable(model)
    types = tensor_types(model)
    in_half = {node.op_type for node in model.graph.node if types.get(node.output[0]) == TensorProto.FLOAT16}
    assert "Conv" in in_half
    assert not {name for name in in_half if "Norm" in name or name.startswith("Reduce")}
    assert not in_half & {"Softmax", "GridSample", "TopK"}
    for tensor in model.graph.initializer:
        assert tensor.data_type != TensorProto.FLOAT16 or np.isfinite(numpy_helper.to_array(tensor)).all()


def assert_tensorrt_int8(model):
    assert_portable(model)
    nodes = model.graph.node
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    made_by = {name: node for node in nodes for name in node.output}
    assert not [node for node in nodes if node.op_type.startswith("QLinear") or "Integer" in node.op_type]
    dequantizers = [node for node in nodes if node.op_type == "DequantizeLinear"]
    assert dequantizers
    for dequantizer in dequantizers:
        quantizer = made_by[dequantizer.input[0]]
        assert quantizer.op_type == "QuantizeLinear"
        for node in (quantizer, dequantizer):
            scale, zero_point = constants[node.input[1]], constants[node.input[2]]
            assert (zero_point.dtype, zero_point.any()) == (np.int8, False)
            assert (scale.dtype, scale.min() > 0) == (np.float32, True)
            assert scale.size == 1 or quantizer.input[0] in constants
    rounded = {node.output[0] for node in dequantizers}
    layers = [node for node in nodes if node.op_type in ("Conv", "MatMul", "Gemm")]
    for layer in (layer for layer in layers if layer.input[1] in rounded):
        assert layer.input[0] in rounded
        assert all(constants[bias].dtype == np.float32 for bias in layer.input[2:])
    # Between an output and the nearest layer, that layer included, nothing is rounded.
    pending, seen = [output.name for output in model.graph.output], set()
    while pending:
        name = pending.pop()
        if name in made_by and name not in seen:
            seen.add(name)
            assert not rounded.intersection(made_by[name].input)
            pending.extend([] if made_by[name] in layers else made_by[name].input)
