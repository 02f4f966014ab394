"""From a sample to the frames that a model sees: resizing, pasting and defending."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .camera import CameraDraw, Sensor, WornPatch, draw_camera
    from .compositor import (
        Paste,
        Placement,
        gray_patch,
        load_frame,
        make_frame,
        noise_patch,
        place,
        resized_patch,
    )
    from .defending import Defend, defence_names
    from .filming import stage_patches
    from .patches import (
        UNQUANTIZED,
        Patch,
        Provenance,
        TrainedAgainst,
        build_sha256,
        load_patch,
        load_patches,
        save_patch,
    )
    from .ready import ready_patches, with_ready_patches
    from .run_spec import RunSpec
    from .scenes import CLEAN, GRAY, NOISE, Treatment
    from .sign import SIGN_FILE, sign_file
    from .stages import Frame, Scene, image_seed
else:
    __getattr__ = lazy_exports(__name__)
