"""Signs that a build's attacks, taken together, were weaker than an attacker's would be."""

from collections.abc import Sequence
from typing import Literal

from edge_runner.defences.guard import GUARD
from edge_runner.results.harms import HIDDEN
from edge_runner.results.schema import Dumped, Run, patch_of
from edge_runner.results.warnings import Code

Progress = Literal["levelled off", "still gaining", "too short to tell"]
"""Of an audit's attack when its budget ran out."""


def doubts_about_attacks(runs: Sequence[Run]) -> dict[Code, object]:
    """`runs` are of one build, one for each patch."""
    if not (attacks := [run for run in runs if run["patch"] and run["gray_found"]]):
        return {}
    protocol, own_gamma = attacks[0]["protocol"], attacks[0]["manifest"]["model"]["threshold"]
    camera, gamma = protocol.get("camera"), protocol["gamma"]
    own = [run for run in attacks if patch_of(run)["relation"] != "transfer"]
    trained_gammas = [_recipe(run).get("gamma", own_gamma) for run in own]
    audited = [run for run in own if "progress" in _recipe(run) and _recipe(run)["objective"] == "hide"]
    by_gradient = [run for run in audited if not _is_search(run)]
    longest = max(by_gradient or audited, key=lambda run: _provenance(run)["image_passes"], default=None)
    has_remedy = _is_hardened(attacks[0]) or _is_remedy(attacks[0]["defence"])
    # The ready patches may have been trained on this very model too, but only briefly.
    suited = [run for run in own if len(_provenance(run)["victims"]) <= 1]
    return {
        Code.REMEDY_NOT_ATTACKED: has_remedy and not any(map(_tests_the_remedy, attacks)),
        Code.HELD_BACK: bool(suited) and all(map(_is_held_back, suited)),
        Code.NOT_FOR_CAMERA: bool(own)
        and all(_recipe(run).get("camera") != camera for run in own)
        and camera,
        Code.NOT_FOR_GAMMA: bool(own and gamma and own_gamma) and gamma < min(trained_gammas) and gamma,
        Code.MISLEADING_GRADIENTS: _search_leads(own),
        Code.STILL_GAINING: longest and _recipe(longest)["progress"] != "levelled off",
    }


def _is_remedy(defence: str | None) -> bool:
    return (defence or "").partition(":")[0] in (GUARD, "lgs")


def _is_hardened(run: Run) -> bool:
    return "hardened_from" in run["manifest"]["model"]


def _tests_the_remedy(run: Run) -> bool:
    """A hardened model's attacker has its gradients, so a search is not enough."""
    patch, recipe = patch_of(run), _recipe(run)
    is_serious = recipe.get("objective") != "decoy" and recipe.get("progress") != "too short to tell"
    knows_weights = patch["relation"] != "transfer" and not _is_search(run)
    return is_serious and patch["adapted"] is not False and (knows_weights or not _is_hardened(run))


def _is_held_back(run: Run) -> bool:
    return not run["defence"] and any(map(_is_remedy, _provenance(run)["defences"]))


def _search_leads(runs: Sequence[Run]) -> bool:
    searches = [run for run in runs if _is_search(run) and HIDDEN.noise_verdict(run) == "beats noise"]
    rivals = [run for run in runs if not _is_search(run) and _recipe(run)["objective"] != "decoy"]
    return bool(searches and rivals) and max(map(HIDDEN.value, searches)) > max(map(HIDDEN.value, rivals))


def _is_search(run: Run) -> bool:
    return _recipe(run).get("name") == "search"


def _provenance(run: Run) -> Dumped:
    return patch_of(run)["provenance"] or {}


def _recipe(run: Run) -> Dumped:
    recipe: Dumped = _provenance(run).get("recipe", {})
    return recipe
