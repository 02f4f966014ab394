import pytest

from edge_bench import demo
from edge_runner import measure
from edge_runner.pipeline.patches import load_patch
from tests.support.shared import COCO, needs_shared


@pytest.mark.parametrize("objective", demo.PATCHES)
def test_the_shipped_patches_are_our_trainers_and_fit_the_demos_model(objective):
    provenance = load_patch(demo.PATCHES[objective]).provenance
    assert (provenance.model.name, provenance.model.size) == (demo.MODEL, demo.SIZE)
    assert provenance.recipe["objective"] == objective


@pytest.mark.slow
@needs_shared
def test_the_shipped_decoy_works_on_held_out_photographs():
    (run,) = measure(
        demo.MODEL, size=demo.SIZE, build="torch", patch=demo.PATCHES["decoy"], data=COCO, limit=30
    )["runs"]
    assert (run["patch"]["attack"], run["patch"]["scored_training_images"]) == ("direct", 0)
    assert run["casr"] >= 0.5
    assert run["silent"] > run["omission"]
    assert run["hidden"] <= run["lost"] < run["misses"] / 2
