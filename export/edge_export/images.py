"""The frames that calibrate a build and those that check it. The two sets never mix if they need not."""

from edge_runner.core import InputError, Pixels, Size, log, read_image
from edge_runner.datasets import Dataset, Sample, read_samples, sample_photographs, sample_scenes
from edge_runner.loading import CALIBRATION_IMAGES, ExportOptions, in_turn
from edge_runner.models import Calibration
from edge_runner.pipeline import load_frame, make_frame

PARITY_IMAGES = 16


def calibration_set(options: ExportOptions, size: Size, method: str) -> tuple[list[Pixels], Calibration]:
    """The frames and their record, to which quantizing adds the share of weights and the kernels."""
    if options.paths:
        datasets = options.load("train", CALIBRATION_IMAGES)
        frames, samples = _readable(datasets, CALIBRATION_IMAGES, size, options)
        names = [f"{sample.dataset}/{sample.name}" for sample in samples]
    else:
        log.warning("Calibrating on a few sample scenes. For a build that you will ship, pass --data.")
        scenes = sample_scenes()
        frames = [
            make_frame(read_image(path), (), size, options.resize, options.pad).pixels for path in scenes
        ]
        samples, names = [], [path.name for path in scenes]
    return frames, Calibration(
        method=method,
        datasets=[dataset.name for dataset in options.paths],
        resize=options.resize,
        images=names,
        marks=[mark for sample in samples for mark in sample.marks()],
        on_sample_scenes=not options.paths,
        quantized_weight_share=0,
        layout=options.int8_layout,
    )


def parity_frames(options: ExportOptions, size: Size, count: int = PARITY_IMAGES) -> list[Pixels]:
    datasets = options.load("val", count, allow_empty=True) if options.paths else [sample_photographs(count)]
    if not any(dataset.samples for dataset in datasets):
        datasets = options.load("all", count)
    frames, _ = _readable(datasets, count, size, options)
    # Outputs that ignore the image show only between different images.
    return frames if len({frame.tobytes() for frame in frames}) > 1 else [frames[0], 255 - frames[0]]


def _readable(
    datasets: list[Dataset], count: int, size: Size, options: ExportOptions
) -> tuple[list[Pixels], list[Sample]]:
    chosen = in_turn(datasets, count)
    frames, skipped = read_samples(
        chosen, lambda sample: load_frame(sample, size, options.resize, options.pad)
    )
    if not frames:
        first = skipped[0]
        raise InputError(f"No image can be read; for {first.image}, {first.reason}. Copy the dataset again.")
    return [frame.pixels for _, frame in frames], [sample for sample, _ in frames]
