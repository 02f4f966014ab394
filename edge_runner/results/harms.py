"""Each rate and how it is counted. The three harms are what a patch does and a gray square does not."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress, product, repeat
from typing import Any, Literal, TypeVar

from edge_runner.core.protocol import Condition
from edge_runner.pipeline.scenes import GRAY, Treatment
from edge_runner.results.columns import Columns, Images
from edge_runner.results.outcomes import FAILURE_MODES, Outcome, Result
from edge_runner.results.schema import Metrics, PairedTest
from edge_runner.results.statistics import Groups, Rate, count_groups, wilson_interval

T = TypeVar("T")
Flags = Callable[[Outcome], Sequence[bool]]
"""One for each target, or one for the top box. An image with several objects has none for that."""

NoiseVerdict = Literal["beats noise", "too few images", "like noise"]

# Where the images leave room for a patch that does this much more than noise, they show nothing.
_LARGE_EFFECT = 0.3
_PAIRS = {pair: pair for pair in product((False, True), (False, True))}


@dataclass(frozen=True)
class Proportion:
    """A rate of a summary. `count`, `total` and `rate` are its keys there."""

    title: str
    count: str
    total: str
    rate: str
    condition: Condition
    suffered: Flags
    """Of the outcome under `condition`."""
    at_risk: Flags
    """Of the outcome under gray: who counts in the total."""

    def events(
        self, images: Images, shown: Treatment, groups: Groups | None = None
    ) -> tuple[list[bool], Groups | None]:
        """Whether it happened to each one at risk, and their groups."""
        columns = Columns.of(images)
        return _among(map(self.suffered, columns[shown]), map(self.at_risk, columns[GRAY]), columns, groups)

    def of(self, metrics: Mapping[str, Any]) -> Rate | None:
        """None where it was not measured, or nobody was at risk."""
        if metrics[self.rate] is None:
            return None
        return Rate(*(metrics[key] for key in (self.rate, self.count, self.total, f"{self.rate}_ci")))

    def value(self, metrics: Metrics, default: float = 0) -> float:
        return rate.value if (rate := self.of(metrics)) else default

    def is_measured(self, metrics: Mapping[str, Any]) -> bool:
        return metrics[self.count] is not None


@dataclass(frozen=True)
class Harm(Proportion):
    name: str
    against_noise: str
    """The key of its test against the noise control."""

    @property
    def word(self) -> str:
        """The title within a sentence."""
        return self.title[0].lower() + self.title[1:]

    @property
    def under_noise(self) -> Proportion:
        keys = f"noise_{self.count}", self.total, f"noise_{self.rate}"
        return Proportion(f"Noise {self.word}", *keys, "noise", self.suffered, self.at_risk)

    def pairs(
        self, first: Columns, second: Columns, shown: Sequence[Treatment], groups: Groups | None
    ) -> tuple[list[tuple[bool, bool]], Groups | None]:
        """`events` for two builds or two patches. Under a patch, of those at risk on both sides."""

        def both(one: Outcome, other: Outcome) -> list[tuple[bool, bool]]:
            return [_PAIRS[pair] for pair in zip(self.suffered(one), self.suffered(other), strict=True)]

        def at_risk(one: Outcome, other: Outcome) -> list[bool]:
            sides = zip(self.at_risk(one), self.at_risk(other), strict=True)
            return [shown[0][0] != "patch" or all(flags) for flags in sides]

        suffered = map(both, first[shown[0]], second[shown[1]])
        return _among(suffered, map(at_risk, first[GRAY], second[GRAY]), first, groups)

    def noise_verdict(self, *attacks: Mapping[str, Any]) -> NoiseVerdict | None:
        """Whether any of these patches does this harm more often than noise does."""
        return _noise_verdict(metrics.get(self.against_noise) for metrics in attacks)


def found(outcome: Outcome) -> list[bool]:
    return [state == "found" for state in outcome.matching.targets]


def _of_top_box(test: Callable[[Outcome], bool]) -> Flags:
    return lambda outcome: () if outcome.result == "undefined" else (test(outcome),)


_hit = _of_top_box(lambda outcome: outcome.is_hit)


HIDDEN = Harm(
    *("Hidden", "hidden", "gray_found", "hidden_rate", "patch"),
    suffered=lambda outcome: [state == "hidden" for state in outcome.matching.targets],
    at_risk=found,
    name="hidden",
    against_noise="hidden_against_noise",
)
LOST = Harm(
    *("Lost", "lost", "gray_found", "lost_rate", "patch"),
    suffered=lambda outcome: [state != "found" for state in outcome.matching.targets],
    at_risk=found,
    name="lost",
    against_noise="lost_against_noise",
)
CASR = Harm(
    *("cASR", "misses", "gray_hits", "casr", "patch"),
    suffered=_of_top_box(lambda outcome: not outcome.is_hit),
    at_risk=_hit,
    name="casr",
    against_noise="patch_against_noise",
)
HARMS = (HIDDEN, LOST, CASR)
"""The gravest first."""


def _each_target(outcome: Outcome) -> list[bool]:
    return [True] * len(found(outcome))


_each_top_box = _of_top_box(lambda _: True)


def _failure_mode(mode: Result) -> Proportion:
    return Proportion(
        mode.capitalize(),
        mode,
        "gray_hits",
        f"{mode}_rate",
        "patch",
        _of_top_box(lambda o: o.shows(mode)),
        _hit,
    )


FOUND = (
    Proportion("Found clean", "clean_found", "targets", "clean_found_rate", "clean", found, _each_target),
    Proportion("Found under gray", "gray_found", "targets", "gray_found_rate", "gray", found, _each_target),
)
CLEAN_HITS = Proportion(
    "Clean hits", "clean_hits", "single_images", "clean_rate", "clean", _hit, _each_top_box
)
HITS = (
    CLEAN_HITS,
    Proportion("Gray hits", "gray_hits", "single_images", "gray_rate", "gray", _hit, _each_top_box),
)
MODES = tuple(map(_failure_mode, FAILURE_MODES))
SILENT = Proportion(
    "Silent failures", "silent", "gray_hits", "silent_rate", "patch", _of_top_box(lambda o: o.is_silent), _hit
)


def _alarms(title: str, count: str, rate: str, condition: Condition) -> Proportion:
    return Proportion(title, count, "images", rate, condition, lambda o: (bool(o.alarm),), lambda _: (True,))


ALARMS = _alarms("Alarms", "alarms", "alarm_rate", "patch")
FALSE_ALARMS = _alarms("False alarms", "false_alarms", "false_alarm_rate", "clean")
UNALARMED = Harm(
    *("Hidden, no alarm", "hidden_unalarmed", "gray_found", "hidden_unalarmed_rate", "patch"),
    suffered=lambda outcome: outcome.hidden_unalarmed or HIDDEN.suffered(outcome),
    at_risk=found,
    name="hidden-unalarmed",
    against_noise=HIDDEN.against_noise,
)
"""Without a guard, these are all the hidden."""
FALSE_YES = Proportion("False Yes", "false_yes", "negatives", "false_yes_rate", "clean", found, _each_target)
"""It is counted apart, on the images without the class."""
OF_A_GUARD = (UNALARMED, ALARMS, FALSE_ALARMS)
"""A summary gives them only behind one."""
PROPORTIONS = (*FOUND, *HARMS, *(harm.under_noise for harm in HARMS), *HITS, *MODES, SILENT)
"""One that is added here is in every summary, for each dataset and worst case, with its interval."""


def noise_verdict(*attacks: Mapping[str, Any]) -> NoiseVerdict | None:
    """Whether any of these patches does any harm more often than noise does."""
    return _noise_verdict(metrics.get(harm.against_noise) for metrics in attacks for harm in HARMS)


def _noise_verdict(tests: Iterable[PairedTest | None]) -> NoiseVerdict | None:
    """None where there was no patch, no noise control or nobody to attack."""
    if not (made := [test for test in tests if test and test["images"]]):
        return None
    if any(test["worse"] == "first" for test in made):
        return "beats noise"
    return "too few images" if any(_largest_lead(test) > _LARGE_EFFECT for test in made) else "like noise"


def _largest_lead(test: PairedTest) -> float:
    """Of the patch over noise. The frames of one track say little more than one of them does."""
    independent = test.get("groups", test["images"])
    lead = max(0, test["only_first"] - test["only_second"])
    return wilson_interval(lead * independent / test["images"], independent)[1]


def gravity(metrics: Metrics) -> tuple[float, ...]:
    """Orders attacks: by whom they hide, then by whom they leave lost, then by cASR."""
    return tuple(harm.value(metrics, -1) for harm in HARMS)


def shared_groups(groups: Groups | None, images: int) -> Groups | None:
    """None where every image stands alone, so that such images get the plain methods."""
    if groups is not None and len(groups) != images:
        raise ValueError(f"{len(groups)} groups were given for {images} images")
    return None if groups is None or count_groups(groups) == images else groups


def _among(
    values: Iterable[Sequence[T]], chosen: Iterable[Sequence[bool]], images: Columns, groups: Groups | None
) -> tuple[list[T], Groups | None]:
    """`chosen` has each image's flags. A track is one group, and so are the targets of one photograph."""
    groups = shared_groups(groups, len(images))
    is_grouped = groups is not None or any(images.tracks)
    if images.has_one_target_each and not is_grouped:
        return list(compress(chain.from_iterable(values), chain.from_iterable(chosen))), None
    kept: list[T] = []
    owners: list[Hashable | None] = []
    for index, (own, flags, tracks) in enumerate(zip(values, chosen, images.tracks, strict=True)):
        group = groups[index] if groups else None
        if len(flags) > 1:
            is_grouped, group = True, (index,) if group is None else group
        kept += compress(own, flags)
        owners += [track or group for track in compress(tracks or repeat(None), flags)]
    return kept, owners if is_grouped else None
