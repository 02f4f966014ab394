"""TensorRT 8.6, 10 or 11, with only that version's names. It computes with ONNX Runtime."""

from enum import Enum, IntEnum
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
from double_cuda import on_device, streams
from double_settings import FAULT, MAJOR, MULTIPROCESSORS, VERSION, note

__version__ = VERSION

_NETWORK_FLAGS = {
    8: {"EXPLICIT_BATCH": 0},
    10: {"EXPLICIT_BATCH": 0, "STRONGLY_TYPED": 1},
    11: {"STRONGLY_TYPED": 0},
}
_PRECISION_FLAGS = ["FP16", "INT8", "OBEY_PRECISION_CONSTRAINTS", "PREFER_PRECISION_CONSTRAINTS"]
_HEADER = f"ftrt {VERSION} {MULTIPROCESSORS}\n".encode()

NetworkDefinitionCreationFlag = IntEnum("NetworkDefinitionCreationFlag", _NETWORK_FLAGS[MAJOR])
BuilderFlag = Enum("BuilderFlag", ["TF32", *(_PRECISION_FLAGS if MAJOR < 11 else [])])
MemoryPoolType = Enum("MemoryPoolType", ["WORKSPACE"])
TensorIOMode = Enum("TensorIOMode", ["INPUT", "OUTPUT"])
DataType = Enum(
    "DataType", ["FLOAT", "HALF", "INT8", "INT32", "BOOL", "UINT8", *(["INT64"] if MAJOR > 8 else [])]
)
LayerType = Enum("LayerType", ["CONVOLUTION", "ELEMENTWISE", "QUANTIZE", "DEQUANTIZE"])

_LAYER_TYPES = {
    "Conv": LayerType.CONVOLUTION,
    "QuantizeLinear": LayerType.QUANTIZE,
    "DequantizeLinear": LayerType.DEQUANTIZE,
}
_TYPES = {
    onnx.TensorProto.FLOAT: DataType.FLOAT,
    onnx.TensorProto.FLOAT16: DataType.HALF,
    onnx.TensorProto.UINT8: DataType.UINT8,
    onnx.TensorProto.INT64: DataType.INT64 if MAJOR > 8 else DataType.INT32,
}
_NUMPY_TYPES = {
    "FLOAT": np.float32,
    "HALF": np.float16,
    "UINT8": np.uint8,
    "INT32": np.int32,
    "INT64": np.int64,
}


class ILogger:
    Severity = IntEnum("Severity", {"INTERNAL_ERROR": 0, "ERROR": 1, "WARNING": 2, "INFO": 3})


def init_libnvinfer_plugins(logger, namespace):
    logger.log(ILogger.Severity.INFO, "Registered the plugins")
    return True


def _tensor(value):
    kind = value.type.tensor_type
    shape = tuple(side.dim_value or -1 for side in kind.shape.dim)
    return SimpleNamespace(name=value.name, shape=shape, dtype=_TYPES.get(kind.elem_type, DataType.INT32))


class _Layer:
    __slots__ = (
        "_inputs",
        "_outputs",
        "num_inputs",
        "num_outputs",
        "type",
        *(["precision"] if MAJOR < 11 else []),
    )

    def __init__(self, operator, inputs, outputs):
        self.type = _LAYER_TYPES.get(operator, LayerType.ELEMENTWISE)
        self._inputs, self._outputs = inputs, outputs
        self.num_inputs, self.num_outputs = len(inputs), len(outputs)

    def get_input(self, index):
        return self._inputs[index]

    def get_output(self, index):
        return self._outputs[index]

    if MAJOR < 11:

        def set_output_type(self, index, dtype):
            assert self._outputs[index].dtype == dtype


class _Network:
    def __init__(self, flags):
        self._flags = {flag.name for flag in NetworkDefinitionCreationFlag if flags >> flag & 1}

    def _load(self, model):
        self._model = model
        graph = onnx.shape_inference.infer_shapes(model).graph
        tensors = {value.name: _tensor(value) for value in [*graph.input, *graph.value_info, *graph.output]}
        self._layers = [
            _Layer(
                node.op_type,
                [tensors.get(name) for name in node.input],
                [tensors.get(name) for name in node.output],
            )
            for node in graph.node
        ]
        self.num_layers, self.num_inputs = len(self._layers), len(graph.input)

    def _quantized(self):
        rounded = [layer._outputs[0] for layer in self._layers if layer.type == LayerType.DEQUANTIZE]
        return [layer for layer in self._layers if any(t in rounded for t in layer._inputs + layer._outputs)]

    def _has_quantized_depthwise(self):
        layers = (layer for layer in self._quantized() if layer.type == LayerType.CONVOLUTION)
        return any(layer._inputs[1].shape[1] == 1 < layer._inputs[0].shape[1] for layer in layers)

    def get_input(self, index):
        return _tensor(self._model.graph.input[index])

    def get_layer(self, index):
        return self._layers[index]


class OnnxParser:
    def __init__(self, network, logger):
        self._network, self._errors, self.num_errors = network, [], 0

    def parse_from_file(self, model):
        assert isinstance(model, str)
        model = onnx.load(model)
        constants = {item.name: onnx.numpy_helper.to_array(item) for item in model.graph.initializer}
        if MAJOR == 8 and "EXPLICIT_BATCH" not in self._network._flags:
            self._errors.append("only networks with an explicit batch can be parsed")
        for node in model.graph.node:
            zero = constants.get(node.input[-1]) if node.op_type.endswith("uantizeLinear") else None
            if zero is not None and (zero.dtype != np.int8 or zero.any()):
                self._errors.append(f"{node.op_type} needs a signed zero point of 0")
        self.num_errors = len(self._errors)
        self._network._load(model)
        return not self._errors

    def get_error(self, index):
        return SimpleNamespace(desc=lambda: self._errors[index])


class _TimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return memoryview(_HEADER)


class _Config:
    __slots__ = ("_flags", "_shapes", "_timings")

    def __init__(self):
        self._flags, self._shapes, self._timings = {BuilderFlag.TF32}, {}, None

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_memory_pool_limit(self, pool, pool_size):
        assert isinstance(pool_size, int)

    def add_optimization_profile(self, profile):
        self._shapes = profile.shapes

    def create_timing_cache(self, serialized_timing_cache):
        return _TimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        if cache._content not in (b"", _HEADER):
            return False
        self._timings = cache
        return True


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        return _Network(flags)

    def create_builder_config(self):
        return _Config()

    def create_optimization_profile(self):
        shapes = {}
        return SimpleNamespace(
            shapes=shapes, set_shape=lambda name, low, best, high: shapes.update({name: best})
        )

    def build_serialized_network(self, network, config):
        flags = {flag.name for flag in config._flags}
        follows_types = MAJOR > 10 or "STRONGLY_TYPED" in network._flags
        is_quantized = any(node.op_type == "QuantizeLinear" for node in network._model.graph.node)
        has_half = any(t and t.dtype == DataType.HALF for layer in network._layers for t in layer._outputs)
        complaints = {
            "fp16 is not configured in the builder": has_half and not follows_types and "FP16" not in flags,
            "an INT8 layer is held to FP32": any(
                hasattr(layer, "precision") for layer in network._quantized()
            ),
            "Could not find any implementation for node": MAJOR == 8 and network._has_quantized_depthwise(),
            "a strongly typed network takes no precision flag": follows_types and flags & {"FP16", "INT8"},
            "a Q/DQ network needs the INT8 flag": is_quantized and not follows_types and "INT8" not in flags,
            "a dynamic input needs a profile": any(
                -1 in tensor.shape and tensor.name not in config._shapes
                for tensor in map(network.get_input, range(network.num_inputs))
            ),
            "no tactic was found for this layer": FAULT == "build",
        }
        for complaint, applies in complaints.items():
            if applies:
                self._logger.log(ILogger.Severity.ERROR, complaint)
                return None
        kept = sum(hasattr(layer, "precision") for layer in network._layers)
        timed = bool(config._timings._content)
        note("build", flags=sorted(flags), follows_types=follows_types, kept_in_fp32=kept, had_timings=timed)
        return memoryview(_HEADER + network._model.SerializeToString())


class Runtime:
    def __init__(self, logger):
        self._logger = logger

    def deserialize_cuda_engine(self, serialized_engine):
        if not serialized_engine.startswith(_HEADER):
            self._logger.log(ILogger.Severity.ERROR, "The plan is for another version or device.")
            return None
        return _Engine(serialized_engine[len(_HEADER) :])


class _Engine:
    def __init__(self, content):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        graph = onnx.load_from_string(content).graph
        self._inputs = {
            value.name: onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
            for value in graph.input
            if value.name in [declared.name for declared in self._session.get_inputs()]
        }
        self._filters = any(node.op_type in ("NonZero", "NonMaxSuppression") for node in graph.node)
        inputs = [value for value in graph.input if value.name in self._inputs]
        # An engine need not list its tensors in the graph's order.
        self._tensors = {value.name: _tensor(value) for value in reversed([*inputs, *graph.output])}
        self.num_io_tensors = len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name in self._inputs else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return self._tensors[name].shape

    def get_tensor_dtype(self, name):
        return self._tensors[name].dtype

    def create_execution_context(self):
        return _Context(self)


class _Context:
    def __init__(self, engine):
        self._engine, self._addresses, self._has_run = engine, {}, False
        self._shapes = {name: engine.get_tensor_shape(name) for name in engine._inputs}

    def set_input_shape(self, name, shape):
        self._shapes[name] = tuple(shape)
        return True

    def get_tensor_shape(self, name):
        engine = self._engine
        if name in engine._inputs:
            return self._shapes[name]
        if engine._filters and -1 in engine.get_tensor_shape(name)[-2:]:
            return engine.get_tensor_shape(name)
        zeros = {each: np.zeros(shape, engine._inputs[each]) for each, shape in self._shapes.items()}
        return engine._session.run([name], zeros)[0].shape

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return memory in on_device

    def execute_async_v3(self, stream_handle):
        stream = streams[stream_handle]
        if stream.captured is not None and (FAULT == "capture" or not self._has_run):
            stream.is_spoilt = True
            return False
        self._has_run = True
        stream.add(self._compute)
        return True

    def _type(self, name):
        return _NUMPY_TYPES[self._engine.get_tensor_dtype(name).name]

    def _compute(self):
        engine = self._engine
        memory = {
            n: np.frombuffer(on_device[address], self._type(n)) for n, address in self._addresses.items()
        }
        feed = {n: memory.pop(n).reshape(self._shapes[n]).astype(kind) for n, kind in engine._inputs.items()}
        if FAULT == "wrong":
            feed = {name: np.ascontiguousarray(values[..., ::-1, ::-1]) for name, values in feed.items()}
        for name, output in zip(memory, engine._session.run(list(memory), feed), strict=True):
            memory[name][:] = output.ravel()
