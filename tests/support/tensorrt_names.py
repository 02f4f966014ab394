"""Prints how the TensorRT double departs from NVIDIA's bindings. Both must be on the path."""

import enum
import inspect
import re
import sys

import tensorrt as double
import tensorrt_bindings as real

REAL_CLASSES = {
    "_Layer": "ILayer",
    "_Network": "INetworkDefinition",
    "_TimingCache": "ITimingCache",
    "_Config": "IBuilderConfig",
    "_Engine": "ICudaEngine",
    "_Context": "IExecutionContext",
}
# What the double makes from plain namespaces, or sets only on instances.
OTHER_NAMES = {
    "ITensor": ["name", "shape", "dtype"],
    "IOptimizationProfile": ["set_shape"],
    "ParserError": ["desc"],
    "OnnxParser": ["num_errors"],
    "INetworkDefinition": ["num_layers", "num_inputs"],
    "ICudaEngine": ["num_io_tensors"],
}
# The runner takes another path where these are absent, or must not use them there.
MAY_BE_ABSENT = {
    "NetworkDefinitionCreationFlag": ["STRONGLY_TYPED", "EXPLICIT_BATCH"],
    "BuilderFlag": ["FP16", "INT8", "PREFER_PRECISION_CONSTRAINTS"],
    "DataType": ["INT64"],
}


def real_parameters(function):
    """For each overload in pybind11's docstring, the names that it needs and all that it takes."""
    for listed in re.findall(rf"^(?:\d+\. )?{function.__name__}\((.*)\) ->", function.__doc__, re.MULTILINE):
        parts = re.split(r", (?=\w+: )", listed)
        names = [part.partition(":")[0] for part in parts]
        yield [name for name, part in zip(names, parts, strict=True) if " = " not in part], names


def compare_functions(where, ours, theirs):
    names = list(inspect.signature(ours).parameters)
    overloads = list(real_parameters(theirs))
    if not any(len(needed) <= len(names) and names == taken[: len(names)] for needed, taken in overloads):
        yield f"{where} takes {names}, not {[taken for _, taken in overloads]}"


def compare(where, ours, theirs):
    if theirs is None:
        yield f"{where} does not exist"
    elif inspect.isfunction(ours):
        yield from compare_functions(where, ours, theirs)
    elif isinstance(ours, enum.IntEnum):
        if int(ours) != int(theirs):
            yield f"{where} is {int(ours)}, not {int(theirs)}"
    elif isinstance(ours, enum.EnumMeta):
        for name, member in ours.__members__.items():
            yield from compare(f"{where}.{name}", member, theirs.__members__.get(name))
    elif inspect.isclass(ours):
        for name, member in vars(ours).items():
            if not name.startswith("_") or (name == "__init__" and not ours.__name__.startswith("_")):
                yield from compare(f"{where}.{name}", member, getattr(theirs, name, None))


def departures():
    for name, ours in vars(double).items():
        is_helper = name.startswith("_") and not inspect.isclass(ours)
        if getattr(ours, "__module__", None) == "tensorrt" and not is_helper:
            yield from compare(name, ours, getattr(real, REAL_CLASSES.get(name, name), None))
    for owner, names in OTHER_NAMES.items():
        yield from (f"{owner}.{n} does not exist" for n in names if not hasattr(getattr(real, owner), n))
    for owner, names in MAY_BE_ABSENT.items():
        for name in names:
            if hasattr(getattr(real, owner), name) and not hasattr(getattr(double, owner), name):
                yield f"the double lacks {owner}.{name}"


def use_the_real_bindings():
    """What the runner does with them that needs no GPU."""
    from edge_runner.runtimes.trt import library

    sys.modules["tensorrt"] = real
    for severity in ("WARNING", "ERROR"):
        library.logger().log(getattr(real.ILogger.Severity, severity), severity)
    assert library.take_error() == "ERROR"
    shape = real.Dims((-1, 3, 8, 8))
    assert (tuple(shape), real.DataType.HALF.name) == ((-1, 3, 8, 8), "HALF")
    assert len({real.DataType.FLOAT, real.DataType(int(real.DataType.FLOAT))}) == 1


if __name__ == "__main__":
    print(*departures(), sep="\n")
    use_the_real_bindings()
