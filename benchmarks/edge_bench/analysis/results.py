"""Splits runs into results, one for each build, dataset and patch, and gathers each build's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from edge_bench.analysis.identities import BuildKey, Setting, build_key, conditions_of, setting_of
from edge_runner.core import Box, Staging, scaled
from edge_runner.models import usual_prompts
from edge_runner.pipeline import GRAY
from edge_runner.results import (
    Code,
    DatasetMetrics,
    Graded,
    GradedBuild,
    Groups,
    Harm,
    PatchSummary,
    Run,
    ScoredRun,
    Status,
    Words,
    gravity,
    patch_of,
)

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)

_TIMING_FAULTS = {
    code.name.lower(): code for code in (Code.THROTTLED, Code.CONTENDED, Code.EMULATED, Code.UNTIMED)
}


@dataclass(frozen=True)
class Names:
    """What the reader sees the parts of a result called. Namesakes are told apart."""

    build: str = ""
    plain_build: str = ""
    """Only the model, the precision and the defence."""
    machine: str = ""
    place: str = ""
    """The machine after "on", where the build was measured alike on several."""
    dataset: str = ""
    setting: str = ""
    """The dataset, and whatever departs from the standard protocol."""
    patch: str = ""
    attack: str = ""
    """What the patch was trained against."""

    @property
    def placed_build(self) -> str:
        return self.build + self.place

    @property
    def row_head(self) -> dict[str, str]:
        return {"Build": self.placed_build, "Dataset": self.setting}


@dataclass(frozen=True, eq=False)
class Result:
    run: ScoredRun
    entry: Run
    graded: GradedBuild
    """Of all the run's datasets."""
    metrics: DatasetMetrics
    """The entry's counts and rates on this one dataset."""
    build: BuildKey
    conditions: str
    setting: Setting
    images: Mapping[str, Graded]
    patch: str | None
    """The hash of its pixels; for a print that was not named, that of its photographs."""
    patch_label: str | None
    """As `images` call it."""
    is_main: bool = True
    """False where the scale or the prompt departs from this build's main one."""
    joined: Sequence["Result"] = ()
    """Set in a worst case, whose run and entry are those of the result that gives the images and G."""
    names: Names = field(default_factory=Names)

    @property
    def status(self) -> Status:
        return "broken" if self.entry["ignores_its_input"] else self.entry["status"]

    @property
    def attack(self) -> PatchSummary:
        """For a result that is known to have a patch."""
        return patch_of(self.entry)

    @property
    def as_run(self) -> Run:
        """The entry, as if this dataset were its only one."""
        return cast(Run, {**self.entry, **self.metrics, "datasets": [self.metrics]})

    @property
    def words(self) -> Words:
        return Words.of(self.as_run)

    @property
    def timing_fault(self) -> Code | None:
        return _TIMING_FAULTS.get(self.entry["latency_ms"]["verdict"])

    @property
    def parts(self) -> Sequence["Result"]:
        """One for each patch that it is of."""
        return self.joined or [self]

    @property
    def patch_names(self) -> list[str]:
        return [part.names.patch for part in self.parts if part.patch]

    def labels(self, image: str) -> list[Box]:
        """The targets and then the bystanders, as shares of the frame, and so alike at any input size."""
        scene = self.images[image][GRAY].reading.scene
        boxes = (*(target.box for target in scene.targets), *scene.bystanders)
        return [scaled(box, 1 / scene.size.width, 1 / scene.size.height) for box in boxes]

    def groups(self, images: Iterable[str]) -> Groups:
        return self.graded.groups_of((self.metrics["name"], name) for name in images)


def results_of(runs: Sequence[ScoredRun]) -> list[Result]:
    """In the order given. Images are never pooled across runs, so a repeated run counts none twice."""
    results = [result for run in runs for result in _split(run)]
    prompts = {model: _main_prompt(part) for model, part in grouped(results, lambda r: r.build.model).items()}
    marked = {}
    alike = grouped(results, lambda r: (r.build.model, r.build.precision, r.setting.medium, r.conditions))
    for part in alike.values():
        prompt = prompts[part[0].build.model]
        # A build that was never measured at the usual prompt or scale must not vanish from the decision.
        asked = [result for result in part if result.build.prompt == prompt] or part
        scales = {
            build: min(sorted(r.setting.scale for r in its), key=lambda value: abs(value - Staging().scale))
            for build, its in grouped(asked, lambda r: r.build).items()
        }
        for result in part:
            marked[result] = replace(
                result,
                setting=result.setting._replace(own_prompt=result.build.prompt == prompt),
                is_main=result.setting.scale == scales.get(result.build)
                or result.status in ("broken", "failed"),
            )
    return [marked[result] for result in results]


def grouped(items: Iterable[ItemT], key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def strongest(results: Sequence[Result], harm: Harm | None = None) -> Result:
    """The attack that does most of `harm`, or else the gravest. Without one, the result with most images."""

    def strength(result: Result) -> tuple[float, ...]:
        metrics = result.metrics
        first = harm.value(metrics) if harm else 0
        return first, *gravity(metrics), metrics["silent"] or 0, metrics["images"]

    return max(results, key=strength)


def _split(run: ScoredRun) -> Iterator[Result]:
    for entry in run.entries:
        graded, patch = run.build_of(entry), entry["patch"]
        build, conditions = build_key(graded.manifest, entry), conditions_of(entry, run.entries)
        for metrics in entry["datasets"]:
            setting = setting_of(entry, metrics)
            images = {key[1]: image for key, image in graded.images.of_dataset(metrics["name"])}
            pixels, label = (patch["sha256"] or setting.dataset, patch["name"]) if patch else (None, None)
            yield Result(run, entry, graded, metrics, build, conditions, setting, images, pixels, label)


def _main_prompt(results: Sequence[Result]) -> str | None:
    """The catalogue's; failing that, the one that patches were trained with; then the most used."""
    counts = Counter(result.build.prompt for result in results)
    model = results[0].graded.manifest.model
    usual = usual_prompts(model.family, model.task, model.class_name)[:1]
    trained = {r.build.prompt for r in results if r.patch and r.attack["attack"] == "direct"}
    return max(
        sorted(counts, key=str),
        key=lambda prompt: (prompt in usual, prompt in trained, counts[prompt]),
    )
