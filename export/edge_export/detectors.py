"""ONNX builds of a detector, each checked against its source."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx

from edge_export.images import calibration_set, parity_frames
from edge_export.quantize import METHOD, quantize_int8
from edge_runner.build_choice import ExportOptions
from edge_runner.builds import Build, BuildFile, Calibration, Manifest, Parity
from edge_runner.console import log
from edge_runner.errors import InputError, first_line
from edge_runner.files import file_sha256
from edge_runner.heads import Head
from edge_runner.images import Pixels
from edge_runner.parity import Outputs, compare_detectors
from edge_runner.runtimes.base import DetectorRuntime
from edge_runner.runtimes.onnx import OnnxRuntime
from edge_runner.sources import Source
from edge_runner.targets import resolve_target
from edge_runner.versions import tool_versions

MODEL_FILE = "model.onnx"


def export_detector(source: Source, precision: str, workspace: Path, options: ExportOptions) -> Manifest:
    """Write the build's file into `workspace` and return its manifest."""
    if source.as_given and source.as_given.manifest.build != "fp32":
        raise InputError(
            f"{source.path} is {source.as_given.manifest.build} already. Export from the FP32 model."
        )
    model, path = source.model, workspace / MODEL_FILE
    frames = parity_frames(options, model.size)
    calibration = calibration_set(options, model.size) if precision == "int8" else None
    origin = source.as_given or source.torch_build
    head, expected = (_copy_onnx if source.as_given else _export_torch)(origin, path, frames)

    def manifest(**fields: object) -> Manifest:
        return Manifest.model_validate(
            {
                "model": model,
                "build": precision,
                "runtime": "onnxruntime",
                "source_sha256": origin.manifest.source_sha256,
                "files": {"model": BuildFile(name=MODEL_FILE, sha256=file_sha256(path))},
                "head": head,
                "tools": tool_versions(
                    "onnx", "onnxruntime", *([] if source.as_given else ["torch", "transformers"])
                ),
                **fields,
            }
        )

    def check(quantized: bool) -> Parity:
        try:
            with OnnxRuntime(Build(manifest(), workspace), resolve_target("cpu")) as runtime:
                found = _raw_outputs(runtime, frames)
        except Exception as error:  # Whatever keeps a fresh build from running, it is broken.
            return Parity(
                verdict="broken", reason=f"it does not run ({first_line(error.__cause__ or error)})"
            )
        return compare_detectors(model, head, expected, found, quantized=quantized)

    # The FP32 graph is checked first, or an export error would pass as quantization drift.
    parity = check(quantized=False)
    if calibration is None or parity.verdict == "broken":
        return manifest(parity=parity)
    log.info("Quantizing on %d calibration images.", len(calibration.frames))
    share = quantize_int8(path.rename(workspace / "fp32.onnx"), path, calibration.frames)
    return manifest(
        parity=check(quantized=True),
        calibration=Calibration(
            method=METHOD,
            datasets=[path.name for path in options.paths],
            resize=options.resize,
            images=calibration.names,
            marks=calibration.marks,
            on_sample_scenes=calibration.on_sample_scenes,
            quantized_weight_share=round(share, 4),
        ),
    )


def _copy_onnx(origin: Build, path: Path, frames: Sequence[Pixels]) -> tuple[Head, list[Outputs]]:
    graph = onnx.load(origin.file(), load_external_data=False).graph
    if any(onnx.external_data_helper.uses_external_data(tensor) for tensor in graph.initializer):
        onnx.save(onnx.load(origin.file()), path)
    else:
        shutil.copyfile(origin.file(), path)
    with OnnxRuntime(origin, resolve_target("cpu")) as runtime:
        return runtime.head, _raw_outputs(runtime, frames)


def _export_torch(origin: Build, path: Path, frames: Sequence[Pixels]) -> tuple[Head, list[Outputs]]:
    from edge_export.torch_onnx import export_onnx
    from host_trainer.runtime import TorchDetector
    from host_trainer.victims.base import Detector
    from host_trainer.victims.loading import load_victim, torch_device

    device = torch_device("cpu")
    victim = load_victim(origin, device)
    assert isinstance(victim, Detector)
    expected = _raw_outputs(TorchDetector(victim, device), frames)
    log.info("Exporting %s to ONNX at %d px.", victim.model.name, victim.model.size)
    export_onnx(victim, path)
    return victim.head, expected


def _raw_outputs(runtime: DetectorRuntime, frames: Sequence[Pixels]) -> list[Outputs]:
    return [runtime.infer(runtime.preprocess(frame)) for frame in frames]
