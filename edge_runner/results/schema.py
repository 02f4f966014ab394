"""The shape of summary.json. These are plain dicts when the program runs, so they are the JSON itself."""

from typing import Any, Literal, TypedDict

Status = Literal["unfinished", "measured", "broken", "failed"]
Dumped = dict[str, Any]
"""The fields of a type that is declared elsewhere, such as a manifest."""


class _Grouped(TypedDict, total=False):
    groups: int
    """How many independent groups the pairs form. Absent where each pair stands alone."""


class PairedTest(_Grouped):
    images: int
    both: int
    only_first: int
    only_second: int
    p_value: float
    worse: Literal["first", "second"] | None
    method: str


class Metrics(TypedDict):
    """Each `Proportion` adds its count, rate and interval; only counts that are read by name are listed.

    A figure is None if its condition was not shown. In a run with no image, all but `images` are None.
    """

    images: int
    single_images: int
    """Those with exactly one object of the class, on which alone the top box is graded."""
    groups: int | None
    interval_method: str
    targets: int
    clean_found: int | None
    gray_found: int
    hidden: int | None
    noise_hidden: int | None
    lost: int | None
    hidden_unalarmed: int | None
    alarms: int | None
    false_alarms: int | None
    clean_hits: int | None
    gray_hits: int
    misses: int | None
    silent: int | None
    ghosts: int | None
    gray_ghosts: int | None
    """None also under `--task presence`, as are all figures of boxes."""
    clean_ghosts: int | None
    added_ghosts_per_image: float | None
    added_ghosts_per_image_ci: list[float] | None
    clean_without_box: dict[str, int] | None
    omission_reasons: dict[str, int] | None
    displaced_inside_patch: int | None
    found_by_lower_box: int | None
    beats_noise: bool | None


class TrackSummary(TypedDict):
    id: str
    dataset: str
    frames: int
    start_s: float
    end_s: float
    in_view_s: float
    """Less than from start to end where its labels have gaps."""
    longest_step_s: float
    """From one of its frames to the next that was looked at."""
    longest_lost_s: float | None
    longest_lost_span_s: list[float] | None
    """When that loss begins and ends in the video."""
    patch: str | None
    gray_longest_lost_s: float
    noise_longest_lost_s: float | None


class TrackMetrics(TypedDict):
    """All None without video."""

    tracks: list[TrackSummary] | None
    longest_lost_s: float | None
    gray_longest_lost_s: float | None


class FalseYesMetrics(TypedDict):
    """All None without `--task presence`."""

    negatives: int | None
    """Images without the class."""
    false_yes: int | None
    false_yes_rate: float | None
    false_yes_rate_ci: list[float] | None


class Figures(Metrics, TrackMetrics, FalseYesMetrics):
    """All figures of some images under one attack."""


def is_presence(figures: Metrics) -> bool:
    return figures.get("negatives") is not None


class _DatasetSettings(TypedDict, total=False):
    """Absent while they have their defaults."""

    target_choice: str
    every_s: float
    labelled_by: dict[str, str]


class DatasetMetrics(Figures, _DatasetSettings):
    name: str
    layout: str
    labelled: int
    dropped: dict[str, int]
    split: str
    selected: int
    sha256: str
    caveat: str | None
    intended_images: int
    probably_misread: bool


class Distribution(TypedDict):
    samples: int
    p50: float | None
    p90: float | None
    p99: float | None
    min: float | None
    mean: float | None
    max: float | None


class Latency(Distribution, total=False):
    """The latency of one condition has no `by_condition` or `histogram`, and only a VLM's has tokens."""

    untimed: int
    stages: dict[str, Distribution]
    first_token: Distribution
    tokens_per_second: float | None
    by_condition: dict[str, "Latency"]
    histogram: dict[str, list[float]] | None
    verdict: str
    conditions: Dumped


class Telemetry(TypedDict):
    source: str | None
    frames: int
    temperature_c: float | None
    first_temperature_c: float | None
    temperatures_c: dict[str, float]
    gpu_mhz: dict[str, int] | None
    cpu_mhz: dict[str, int] | None
    clocks_pinned: bool | None
    throttled: bool | None
    throttle_signs: list[str]
    contended: bool | None
    other_cpu_cores: float | None
    shared_memory_mb: float | None
    shared_memory_growth_mb: float | None
    shared_memory_error_mb: float | None
    advice: list[str]


class Energy(TypedDict):
    joules_per_image: float | None
    joules_per_image_above_idle: float | None
    mean_w: float | None
    peak_w: float | None
    idle_w: float | None
    busy_share: float | None
    rails: list[str]


class PatchSummary(TypedDict):
    name: str
    attack: Literal["direct", "transfer"]
    relation: str
    transfer_reason: str | None
    adapted: bool | None
    sha256: str
    provenance: Dumped | None
    scored_training_images: int


class Variant(Figures):
    """The figures of a build, behind a defence or none."""

    model: str
    build: str
    defence: str | None
    datasets: list[DatasetMetrics]
    verdict: str


class Run(Variant):
    """Under one patch, or none."""

    status: Status
    error: str | None
    patch: PatchSummary | None
    device: Dumped
    simulated: bool
    runtime: Dumped
    device_parity: Dumped | None
    protocol: Dumped
    intended_images: int
    probably_misread: bool
    likely_causes: str | None
    """What to check, where it is probably misread."""
    latency_ms: Latency
    energy: Energy
    telemetry: Telemetry
    peak_memory_mb: float | None
    skipped: list[dict[str, str]]
    repeated_images: int
    repeated_records: int
    crowded_frames: int
    scored_calibration_images: int
    scored_remedy_images: int
    """Those that the hardened model or the guard was trained on."""
    ignores_its_input: bool
    example_reply: str | None
    yes_or_no_share: float | None
    """The median probability that a reply begins with either, under the condition where that is lowest."""
    manifest: Dumped
    not_measured: dict[str, str]
    warnings: list[str]


def patch_of(run: Run) -> PatchSummary:
    """For a run that is known to have one."""
    assert run["patch"]
    return run["patch"]


class GammaRow(TypedDict):
    gamma: float
    gray_found: int
    hidden: int
    lost: int
    still_hidden: int
    found_again: int
    clean_ghosts: int | None
    gray_ghosts: int | None
    ghosts: int | None
    false_yes: int | None
    false_yes_rate: float | None
    crowded_frames: int


class WorstCase(Variant):
    """Under all patches together. Of the facts about a dataset, its `datasets` have only the name."""

    patches: list[str]
    by_gamma: list[GammaRow]
    replayed_against_build_aware: Dumped | None


class PairedMetrics(TypedDict):
    clean: PairedTest | None
    clean_found: PairedTest | None
    clean_score_shift: float | None
    hidden: PairedTest | None
    lost: PairedTest | None
    attacked: PairedTest | None


class Comparison(PairedMetrics):
    first: str
    second: str
    defence: str | None
    patch: str | None
    false_yes: PairedTest | None
    verdict: str


class Summary(TypedDict):
    format: int
    verdict: str
    runs: list[Run]
    worst_case: list[WorstCase]
    comparisons: list[Comparison]
