"""Reads a stored build of a user's YOLO file afresh, since an earlier release misread some such files."""

from dataclasses import replace
from typing import Any

from edge_runner.core.console import log
from edge_runner.loading.engine_file import read_prefix, stated_head
from edge_runner.loading.yolo_file import inspect_yolo_file, with_reachable_threshold
from edge_runner.models.builds import Build, Parity
from edge_runner.models.catalogue import YOLO_ONNX
from edge_runner.models.layouts import Head
from edge_runner.runtimes.base import TENSORRT
from edge_runner.runtimes.onnx_session import available_providers


def reread(build: Build, source: Build | None = None) -> Build:
    """The same files, described rightly, or the refusal that they would get today. Nothing is written.

    `source` is the file that the build was made from, where that has just been read.
    """
    manifest = build.manifest
    if manifest.model.family != YOLO_ONNX or manifest.is_broken:
        return build
    if build.head.is_described:
        build.head.find_layout()  # Refuses early where its plug-in is missing or of another revision.
        return build
    head, precision = _reading(build, source)
    changes: dict[str, Any] = {"head": head}
    if (manifest.build, precision) == ("fp32", "fp16"):
        changes["build"] = precision
    if head.layout != build.head.layout:
        log.warning(
            "An earlier release read %s as %s. It is read as %s now, and earlier results on it are wrong.",
            build.location,
            build.head.layout,
            head.layout,
        )
        if manifest.parity:
            reason = "an earlier release misread its outputs when it compared them; export it again"
            changes["parity"] = Parity(verdict="not checked", reason=reason)
    changes["model"] = with_reachable_threshold(manifest.model, head)
    return replace(build, manifest=manifest.model_copy(update=changes))


def _reading(build: Build, source: Build | None) -> tuple[Head, str]:
    manifest = build.manifest
    if manifest.runtime == TENSORRT:
        stated = stated_head(read_prefix(build.file()))
        return stated if stated and stated.layout == "rt-detr" else build.head, manifest.build
    if source and source.manifest.parity is None:
        return source.head, source.manifest.build
    if not available_providers():
        return build.head, manifest.build
    found = inspect_yolo_file(build.file(), manifest.model.frame_size)
    return found.head, found.precision
