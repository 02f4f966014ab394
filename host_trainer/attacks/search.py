"""The black-box attack: random search that sees only what a build answers. It loads no torch.

A trial shows a changed patch on more and more images, and is dropped as soon as it falls behind the patch in
hand on those same images. One that is clearly ahead, or ahead at the end, replaces it. A step is one
query, so the search stops exactly at its budget and goes on from anywhere.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edge_runner.core import InputError, Pixels
from edge_runner.models import Floats
from edge_runner.pipeline import resized_patch
from host_trainer.attacks.base import Attack
from host_trainer.attacks.queries import QueriedBuild
from host_trainer.attacks.recipe import Recipe
from host_trainer.attacks.repainting import repainted

# More images would leave too few queries for trials, and fewer would fit the patch to those few.
_MOST_CASES = 96
_CASES_FOR_A_START = 24
_FEWEST_CASES_TO_LOSE, _FEWEST_CASES_TO_WIN = 3, 12
_CLEAR_LEAD = 3


class PatchSearch(Attack):
    """A case is one image for one build, with a target that the build finds under gray."""

    steps_between_checks = 1
    device = "cpu"

    def __init__(self, builds: Sequence[QueriedBuild], recipe: Recipe, starts: Sequence[Pixels]) -> None:
        """The first trials are the `starts`, and the best of them is what the others change."""
        self._builds, self._recipe = builds, recipe
        self._starts = [resized_patch(start, recipe.patch_size) for start in starts]
        self.images = self.steps_per_epoch = len(builds[0].frames)
        self.steps = 0
        self._state: dict[str, Floats] = {
            "patch": self._starts[0].astype(np.float32),
            # For each pair of an image and a build: 1 for a case, 0 for none, and NaN until it is asked.
            "is_case": np.full(self.images * len(builds), np.nan, np.float32),
            "losses": np.full(_MOST_CASES, np.nan, np.float32),
            "trial_losses": np.full(_MOST_CASES, np.nan, np.float32),
            "trial": np.ones((), np.float32),
        }
        self._trial: tuple[int, Pixels, list[int]] | None = None

    @property
    def image_passes(self) -> int:
        return self.steps

    def proposal(self) -> Pixels:
        return self._state["patch"].astype(np.uint8)

    def position(self, total_steps: int) -> str:
        return f"trial {int(self._state['trial'])}"

    def details(self) -> dict[str, Any]:
        return {"trials": int(self._state["trial"])}

    def checked_loss(self) -> float:
        losses = self._state["losses"]
        return float(np.nanmean(losses)) if np.isfinite(losses).any() else math.nan

    def state(self) -> dict[str, Floats]:
        return self._state

    def restore(self, arrays: dict[str, Floats], steps: int) -> None:
        self._state = {name: arrays[name].copy() for name in self._state}
        self.steps, self._trial = steps, None

    def step(self) -> None:
        is_case = self._state["is_case"]
        cases, asked = np.flatnonzero(is_case == 1), int(np.isfinite(is_case).sum())
        # Cases are gathered as the search goes, so that a small budget is not spent on finding them.
        wanted = min(_MOST_CASES, _CASES_FOR_A_START + self.steps // 50)
        is_between_trials = np.isnan(self._state["trial_losses"]).all()
        if asked < len(is_case) and len(cases) < wanted and is_between_trials:
            index, build = divmod(asked, len(self._builds))
            is_case[asked], self._trial = any(self._builds[build].found_under_gray(index)), None
        elif len(cases):
            self._go_on_with_trial(cases.tolist())
        else:
            model = self._builds[0].model
            raise InputError(
                f"{model.name} finds no {model.class_name} under a gray square in any training image, so "
                "there is nobody to hide.",
                "Check the model and the labels with edge-run.",
            )
        self.steps += 1

    def _go_on_with_trial(self, cases: list[int]) -> None:
        losses, tried = self._state["losses"], self._state["trial_losses"]
        trial, patch, order = self._trial = self._trial or self._next_trial(len(cases))
        seen = order[: int(np.isfinite(tried).sum()) + 1]
        if np.isnan(losses[case := seen[-1]]):
            losses[case] = self._loss(cases[case], self.proposal())
            return
        tried[case] = self._loss(cases[case], patch)
        gains = losses[seen] - tried[seen]
        is_complete = len(seen) == len(order) or _is_clearly_ahead(gains)
        if is_complete and gains.sum() > 0:
            self._state["patch"], self._state["losses"] = patch.astype(np.float32), tried.copy()
        if is_complete or (trial >= len(self._starts) and _is_behind(gains)):
            tried[:], self._trial = np.nan, None
            self._state["trial"] += 1

    def _next_trial(self, cases: int) -> tuple[int, Pixels, list[int]]:
        trial = int(self._state["trial"])
        random = np.random.default_rng([self._recipe.seed, trial])
        is_start = trial < len(self._starts)
        patch = self._starts[trial] if is_start else repainted(self.proposal(), self._starts, trial, random)
        return trial, patch, random.permutation(cases).tolist()

    def _loss(self, pair: int, patch: Pixels) -> float:
        index, build = divmod(pair, len(self._builds))
        queried = self._builds[build]
        return float(np.mean(queried.losses(queried.outcome(index, patch), self._recipe.objective)))


def _is_clearly_ahead(gains: Floats) -> bool:
    standard_error = gains.std() / math.sqrt(len(gains))
    return bool(len(gains) >= _FEWEST_CASES_TO_WIN and gains.mean() > _CLEAR_LEAD * standard_error)


def _is_behind(gains: Floats) -> bool:
    """Where nothing changed, as on targets that are hidden already, there is no evidence yet."""
    return bool(np.count_nonzero(gains) >= _FEWEST_CASES_TO_LOSE and gains.sum() <= 0)
