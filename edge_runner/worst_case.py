"""Several patches against one build: their worst case, and the replayed one against the build-aware one."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from edge_runner.metrics import Graded, attack_figures, compare_patches
from edge_runner.outcomes import Outcome
from edge_runner.scenes import GRAY
from edge_runner.statistics import Groups

WORST_CASE = "worst case"
"""Stands in for a patch's label in an image that `at_its_worst` made."""

_HARM = {"hit": 0, "omission": 1, "substitution": 2, "displacement": 2}
# The best of several patches against one draw of noise is no fair test.
_OF_ONE_PATCH = ("patch_against_noise", "beats_noise")


def at_its_worst(image: Graded, attacked: Iterable[Outcome]) -> Graded:
    """The image's controls, and the attacker's best choice for it: a silent failure before an omission."""
    controls = {treatment: outcome for treatment, outcome in image.items() if treatment[0] != "patch"}
    return {**controls, ("patch", WORST_CASE): max(attacked, key=lambda outcome: _HARM[outcome.result])}


def figures_at_worst(images: Collection[Graded], groups: Groups | None) -> dict[str, Any]:
    """Of images from `at_its_worst`."""
    figures = attack_figures(images, WORST_CASE, groups)
    return {name: value for name, value in figures.items() if name not in _OF_ONE_PATCH}


def worst_case_figures(
    images: Collection[Graded], patches: Sequence[str], groups: Groups | None = None
) -> dict[str, Any]:
    worst = [at_its_worst(image, (image["patch", patch] for patch in patches)) for image in images]
    return figures_at_worst(worst, groups)


def replayed_against_aware(
    images: Collection[Graded], relations: Mapping[str, str], groups: Groups | None = None
) -> dict[str, Any] | None:
    """The strongest patch of each kind, image by image. None unless both kinds were tried."""
    survivors = [image for image in images if image[GRAY].is_hit]

    def strongest(relation: str) -> str | None:
        return max(
            (patch for patch in relations if relations[patch] == relation),
            key=lambda patch: sum(not image["patch", patch].is_hit for image in survivors),
            default=None,
        )

    replayed, aware = strongest("replayed"), strongest("build-aware")
    if not (survivors and replayed and aware):
        return None

    def side(patch: str) -> dict[str, Any]:
        figures = attack_figures(images, patch, groups)
        return {"patch": patch, **{key: figures[key] for key in ("gray_hits", "misses", "casr", "casr_ci")}}

    test = compare_patches(images, replayed, aware, groups)
    return {"replayed": side(replayed), "build_aware": side(aware), "test": test}
