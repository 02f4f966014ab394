"""What a board's release understands. It would drop, without a word, a setting that it does not know."""

from collections.abc import Iterable, Iterator

from edge_runner.bundles.index import BundleIndex
from edge_runner.core.identity import Data
from edge_runner.core.stored import later_features, latest_format
from edge_runner.defences.guard import GUARD
from edge_runner.defences.registry import BUILT_IN
from edge_runner.judges.bundle import JudgeIndex
from edge_runner.judges.plan import JudgePlan
from edge_runner.models.builds import Build
from edge_runner.models.catalogue import Model
from edge_runner.models.layouts import layout_names
from edge_runner.models.onnx_outline import read_outline
from edge_runner.remote.wire import Message
from edge_runner.results.run_folder import RunPlan
from edge_runner.runtimes.onnx_session import TENSORRT_PROVIDER

_L4T_WITH_TENSORRT_8 = ("36.2", "36.3")
# The first release does not say what it knows.
_FIRST_LAYOUTS = ("yolov5", "yolov8", "end-to-end", "boxes-scores", "one-to-one", "queries")
_FIRST_DEFENCES = ("jpeg", "blur", "crop")


def abilities() -> Message:
    """Only hosts of earlier releases need `model_settings`; later ones go by `format`."""
    return {
        "format": max(map(latest_format, (BundleIndex, JudgeIndex))),
        "takes_defences": True,
        "defences": [*BUILT_IN, GUARD],
        "takes_judges": True,
        "takes_fp16_in_int8": True,
        "layouts": layout_names(),
        "model_settings": list(Model.model_fields),
    }


def beyond_its_release(plan: Data, builds: Iterable[Build], greeting: Message) -> Iterator[str]:
    """What the board that sent `greeting` could not honour."""
    if isinstance(plan, RunPlan) and plan.defences and not greeting.get("takes_defences"):
        yield "--defence"
    kinds = {name.partition(":")[0] for name in getattr(plan, "defences", ())} & {*BUILT_IN, GUARD}
    yield from (f"--defence {kind}" for kind in sorted(kinds - {*greeting.get("defences", _FIRST_DEFENCES)}))
    if isinstance(plan, JudgePlan) and not greeting.get("takes_judges"):
        yield "judges"
    readable = greeting.get("format", 2 if "system_prompt" in greeting.get("model_settings", ()) else 1)
    yield from (f"the {feature}" for feature, needed in later_features(plan) if needed > readable)
    for build in builds:
        if (head := build.manifest.head) and head.layout not in greeting.get("layouts", _FIRST_LAYOUTS):
            yield f"models with the {head.layout} output layout"
        if not greeting.get("takes_fp16_in_int8") and _needs_precision_flags(greeting) and _is_mixed(build):
            yield "INT8 builds with FP16 layers"


def _needs_precision_flags(greeting: Message) -> bool:
    has_tensorrt_8 = (greeting["device"].get("l4t") or "").startswith(_L4T_WITH_TENSORRT_8)
    return has_tensorrt_8 or greeting["profile"]["onnx_provider"] == TENSORRT_PROVIDER


def _is_mixed(build: Build) -> bool:
    return build.manifest.calibration is not None and read_outline(build.file()).weights["<f2"] > 0
