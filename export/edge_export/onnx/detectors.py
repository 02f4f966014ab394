"""ONNX builds of a detector, each checked against its source."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx

from edge_export.images import calibration_set, parity_frames
from edge_export.onnx.half import convert_to_fp16
from edge_export.onnx.kernels import find_kernels
from edge_export.onnx.layers import Frames
from edge_export.onnx.quantize import METHODS, quantize_int8
from edge_export.onnx.tensorrt_rules import broken_rules
from edge_runner.core import InputError, Pixels, first_line, log, tool_versions
from edge_runner.loading import ExportOptions, Source
from edge_runner.models import (
    REFERENCE_FILE,
    REFERENCE_ROLE,
    Build,
    Head,
    Manifest,
    ModelSpec,
    Outputs,
    Parity,
    Reference,
    compare_detectors,
    describe_size,
    hashed_files,
    save_reference,
)
from edge_runner.runtimes import OnnxRuntime, resolve_device


def export_detector(source: Source, precision: str, workspace: Path, options: ExportOptions) -> Manifest:
    """Write the build's files into `workspace` and return its manifest."""
    if source.as_given and (given := source.as_given.manifest.build) != "fp32":
        raise InputError(f"{source.path} is {given} already.", "Export from the FP32 model.")
    model, path = source.model, workspace / "model.onnx"
    published = workspace.with_name(path.name)
    # A description names its graph, so the caller could not see this from --model.
    if source.as_given and published.exists() and published.samefile(source.as_given.file()):
        raise InputError(
            f"A build in {published.parent} would replace its own source.", "Choose another --out."
        )
    frames = parity_frames(options, model.frame_size)
    # Read before the export, so that a faulty dataset costs no time.
    layout = options.int8_layout
    for_int8 = calibration_set(options, model.frame_size, METHODS[layout]) if precision == "int8" else None
    origin = source.as_given or source.torch_build
    head, expected = (_copy_onnx if source.as_given else _export_torch)(origin, path, frames)
    preprocessing = ModelSpec.of(model, head).preprocessing
    unchecked = Manifest(
        model=model,
        build=precision,
        runtime="onnxruntime",
        source_sha256=origin.manifest.source_sha256,
        files=hashed_files({"model": path}),
        head=head,
        tools=tool_versions("onnx", "onnxruntime", *([] if source.as_given else ["torch", model.library])),
    )

    def check(stage: str) -> tuple[Parity, Sequence[Outputs]]:
        try:
            with OnnxRuntime(Build(unchecked, workspace), resolve_device("cpu")) as runtime:
                found = list(map(runtime.raw_outputs, frames))
        except Exception as error:  # Whatever keeps a fresh build from running, it is broken.
            reason = f"it does not run ({first_line(error.__cause__ or error)})"
            return Parity(verdict="broken", reason=reason), []
        loose = {"quantized": stage != "fp32", "half": stage == "fp16"}
        return compare_detectors(model, head, expected, found, **loose), found

    # The FP32 graph is checked first, or an export error would pass as quantization drift.
    parity, outputs = check("fp32")
    calibration = None
    if precision != "fp32" and parity.verdict != "broken":
        exact = path.rename(workspace / "fp32.onnx")
        if for_int8:
            images, calibration = for_int8
            log.info("Quantizing on %d calibration images.", len(images))
            share = quantize_int8(exact, path, Frames(images, preprocessing), layout)
            calibration = calibration.model_copy(update={"quantized_weight_share": round(share, 4)})
        else:
            share = convert_to_fp16(exact, path, Frames(frames, preprocessing))
            log.info("%.0f%% of the weights are in FP16.", 100 * share)
        parity, outputs = check(precision)
        if calibration and layout == "cpu" and outputs:
            calibration = calibration.model_copy(update={"kernels": find_kernels(path)})
        if calibration and layout == "tensorrt" and (faults := broken_rules(onnx.load(path))):
            parity = Parity(verdict="broken", reason=f"it breaks TensorRT's rules: {'; '.join(faults)}")
    files = {"model": path}
    if outputs:
        files[REFERENCE_ROLE] = workspace / REFERENCE_FILE
        save_reference(files[REFERENCE_ROLE], Reference(frames, outputs))
    checked = {"files": hashed_files(files), "calibration": calibration, "parity": parity}
    return unchecked.model_copy(update=checked)


def _copy_onnx(origin: Build, path: Path, frames: Sequence[Pixels]) -> tuple[Head, Sequence[Outputs]]:
    if len(origin.manifest.files) > 1:
        # Weights that lie beside the graph go into it.
        onnx.save(onnx.load(origin.file()), path)
    else:
        shutil.copyfile(origin.file(), path)
    with OnnxRuntime(origin, resolve_device("cpu")) as runtime:
        return runtime.head, list(map(runtime.raw_outputs, frames))


def _export_torch(origin: Build, path: Path, frames: Sequence[Pixels]) -> tuple[Head, Sequence[Outputs]]:
    from edge_export.onnx.torch_onnx import export_onnx
    from host_trainer.runtimes import TorchDetector
    from host_trainer.victims import Detector, load_victim, torch_device

    device = torch_device("cpu")
    victim = load_victim(origin, device)
    assert isinstance(victim, Detector)
    expected = list(map(TorchDetector(victim, device).raw_outputs, frames))
    log.info("Exporting %s to ONNX at %s.", victim.model.name, describe_size(victim.spec.size))
    export_onnx(victim, path)
    return victim.head, expected
