"""Photographs and video, from any of the usual layouts."""

from typing import TYPE_CHECKING

from edge_runner.startup import lazy_exports

if TYPE_CHECKING:
    from .eligibility import NO_LABELS
    from .exclusions import Exclusions
    from .finder import FileFinder, fold, walk
    from .photographs import (
        SAMPLE_PHOTOGRAPHS,
        captioned_photographs,
        sample_photographs,
        sample_scenes,
        write_sample_photographs,
    )
    from .samples import Dataset, DatasetInfo, Sample, Skipped
    from .selection import (
        NoLabelsError,
        Selection,
        as_paths,
        check_limit,
        load_datasets,
        log_skipped,
        read_samples,
    )
    from .targets import Target
else:
    __getattr__ = lazy_exports(__name__)
