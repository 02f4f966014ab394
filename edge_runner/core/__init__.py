"""What every other part needs: errors, files, images, boxes, settings and stored formats."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .arguments import as_list, spread
    from .classes import (
        PERSON,
        ClassChoice,
        TargetClass,
        check_has_class,
        choice_for_labels,
        class_choice,
        model_class,
    )
    from .coco_classes import COCO_CLASSES
    from .console import log, plain, print_result, progress, show_notices, silenced
    from .downloads import DownloadError, NotServedError, download, size_of, without_secrets
    from .errors import (
        BrokenBuildError,
        EdgePatchError,
        InputError,
        OtherResultsError,
        RuntimeFailedError,
        first_line,
        has_extra,
        require_extra,
        unknown_name,
    )
    from .files import (
        MAX_LABEL_BYTES,
        MAX_SMALL_FILE_BYTES,
        MIB,
        PathLike,
        absolute,
        atomic_file,
        check_file,
        file_sha256,
        fingerprint,
        make_folder,
        read_text,
        sole_writer,
        to_json,
        write_atomically,
    )
    from .geometry import Box, Size, area, clip, iou, rounded, scaled
    from .identity import Data, Settings, differing_keys, label_of
    from .images import IMAGE_SUFFIXES, Pixels, UnreadableImageError, encode_image, read_image
    from .person_class import PersonClass
    from .processes import ChildProcess, ResultT
    from .protocol import (
        BRIGHTNESS_RANGE,
        GRAY_LEVEL,
        LETTERBOX_PAD,
        MAX_ROTATION_DEGREES,
        PATCH_SIDE,
        SCORE_FLOOR,
        Camera,
        Condition,
        ModelTask,
        Resize,
        Split,
        Staging,
        Targets,
        Thresholds,
    )
    from .store import slug, store_home, stored_datasets
    from .stored import FORMAT, Stored, from_options, parse_stored
    from .toml_files import read_toml, tomllib
    from .versions import tool_versions
else:
    __getattr__ = lazy_exports(__name__)
