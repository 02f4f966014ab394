"""From what a user gave as --model and --build to files that a runtime can open."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .build_choice import BuildRequest, check_build_name, obtain_builds, plan_builds
    from .calibration import CALIBRATION_IMAGES, ExportOptions, in_turn
    from .gguf.published import pull_build
    from .gguf.types import BITS_PER_WEIGHT, RUNTIME, UNQUANTIZED, projector_precision
    from .hub import checkpoint_sha256, download_checkpoint, is_whole
    from .input_size import SizeChoice, parse_size, spell_size
    from .model_store import build_folder, build_lock, patches_folder
    from .onnx_source import ONNX_SUFFIXES
    from .pt_file import pt_class_names
    from .pt_source import cache_folder
    from .sources import Source, resolve_source
    from .yolo_metadata import numbered_names
else:
    __getattr__ = lazy_exports(__name__)
