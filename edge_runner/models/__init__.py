"""What a model and its builds are, and how their outputs and replies are read."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .answers import Answer, Query, Task
    from .builds import (
        MANIFEST,
        ONNX_BUILDS,
        TORCH,
        Build,
        Calibration,
        Kernels,
        Manifest,
        Parity,
        hashed_files,
        is_build_folder,
        load_build,
        read_manifest,
        write_manifest,
    )
    from .catalogue import YOLO, YOLO_ONE_TO_ONE, YOLO_ONNX, Model, catalogue_entries, family_base
    from .families import broken_family, load_family
    from .heads import Floats, candidates, decode_boxes
    from .layouts import Head, layout_names
    from .onnx_outline import read_outline
    from .parity import Outputs, compare_detectors
    from .prediction import Generation, Prediction, milliseconds
    from .reference import REFERENCE_FILE, REFERENCE_ROLE, Reference, save_reference
    from .remedy import REMEDY_KEY, Remedy, RemedyKind, remedy_in
    from .replies.grammars import GRAMMARS
    from .replies.reading import read_reply
    from .replies.writing import write_box
    from .spec import PIXEL_MASK, ModelSpec, Preprocessing, corners, describe_size, input_shape, mask_shape
    from .tasks import usual_prompts
else:
    __getattr__ = lazy_exports(__name__)
