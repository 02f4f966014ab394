"""Joins the results of several patches, from any runs: a person suffers each harm that any of them does."""

from collections.abc import Sequence
from dataclasses import replace
from operator import ge

from edge_bench.analysis.results import Result, grouped, strongest
from edge_runner.core import fingerprint
from edge_runner.pipeline import GRAY
from edge_runner.results import HARMS, WORST_CASE, Graded, at_its_worst, metrics_at_worst, tracks_at_worst


def worst_case(results: Sequence[Result], borrowed: Sequence[Result] = ()) -> Result:
    """Of results of one build and setting. The `borrowed` add their failures, but never give G."""
    attacks = [result for result in results if result.patch and result.metrics["images"]]
    if not attacks:
        return strongest(results)
    base = _fullest(attacks)
    # A patch counts once, or repeating a run that is not deterministic would raise the figure.
    parts = [_fullest(part) for part in grouped([*attacks, *borrowed], lambda r: r.patch).values()]
    if len(parts) == 1:
        return base
    images = {}
    for name, image in base.images.items():
        # Only a failure against its own run's gray control is the patch's doing.
        shown = ((part, part.images[name]) for part in parts if name in part.images)
        outcomes = [each["patch", part.patch_label] for part, each in shown if _is_as_good(each, image)]
        images[name] = at_its_worst(image, outcomes or [image["patch", base.patch_label]])
    *others, last = (part.names.patch for part in parts)
    tracks = tracks_at_worst([part.metrics for part in (base, *parts)], base.metrics["name"])
    return replace(
        base,
        metrics={**base.metrics, **metrics_at_worst(images.values(), base.groups(images)), **tracks},
        images=images,
        patch=fingerprint(sorted(str(part.patch) for part in parts)),
        patch_label=WORST_CASE,
        joined=parts,
        names=replace(base.names, patch=f"the worst case of {', '.join(others)} and {last}"),
    )


def _is_as_good(image: Graded, base: Graded) -> bool:
    """Whether all who are at risk in `base` are so in `image`."""
    return all(all(map(ge, harm.at_risk(image[GRAY]), harm.at_risk(base[GRAY]))) for harm in HARMS)


def _fullest(results: Sequence[Result]) -> Result:
    most = max(result.metrics["images"] for result in results)
    return strongest([result for result in results if result.metrics["images"] == most])
