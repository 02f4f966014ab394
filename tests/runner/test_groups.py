import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from edge_runner.core.errors import InputError
from edge_runner.core.files import fingerprint
from edge_runner.core.geometry import Size
from edge_runner.datasets.selection import load_datasets
from edge_runner.datasets.targets import Target
from edge_runner.pipeline.scenes import CLEAN, GRAY, NOISE
from edge_runner.pipeline.stages import Scene
from edge_runner.results.matching import Matching
from edge_runner.results.metrics import attack_metrics, compare_builds
from edge_runner.results.outcomes import Outcome, Reading
from edge_runner.results.statistics import mcnemar_p, resampled_interval, sign_flip_p, wilson_interval

READING = Reading((), Scene(Size(1, 1), (Target((0, 0, 1, 1)),), ((0, 0, 1, 1),)), 0.9)
HIT = Outcome("hit", Matching(("found",), 0), sources=(READING,))
MISS = Outcome("omission", Matching(("hidden",), 0), "none", sources=(READING,))
PATCH = ("patch", "p")


def image(gray=HIT, patch=HIT):
    return {CLEAN: HIT, GRAY: gray, NOISE: HIT, PATCH: patch}


def clustered(random, groups, rate, correlation):
    """Beta-binomial events in groups of 1 to 40."""
    labels = np.repeat(np.arange(groups), random.integers(1, 41, groups))
    rates = random.beta(*np.array([rate, 1 - rate]) * (1 / correlation - 1), groups)
    return (random.random(len(labels)) < rates[labels]).tolist(), labels.tolist()


def test_many_groups_give_scipys_cluster_bootstrap():
    events, groups = clustered(np.random.default_rng(0), 150, 0.3, 0.5)
    reference = stats.bootstrap(
        (np.bincount(groups, events), np.bincount(groups)),
        lambda counts, sizes, axis: counts.sum(axis) / sizes.sum(axis),
        paired=True,
        random_state=0,
    )
    assert resampled_interval(events, groups) == pytest.approx(tuple(reference.confidence_interval), abs=0.01)


@pytest.mark.parametrize(("failing", "count"), [(0, 1), (1, 1), (0, 10), (3, 10), (10, 10), (1, 2)])
def test_copies_of_an_image_count_once(failing, count):
    groups = list(range(count)) * 200
    interval = resampled_interval([group < failing for group in groups], groups)
    jeffreys = stats.beta(failing + 0.5, count - failing + 0.5).interval(0.95)
    assert interval == pytest.approx(jeffreys, abs=0.03)


@given(st.lists(st.tuples(st.booleans(), st.none() | st.integers(0, 4)), min_size=1, max_size=40))
def test_an_interval_holds_wilsons_whatever_the_order(rows):
    events, groups = zip(*rows, strict=True)
    (low, high), wilson = resampled_interval(events, groups), wilson_interval(sum(events), len(events))
    assert 0 <= low <= wilson[0] < wilson[1] <= high <= 1
    assert resampled_interval(events[::-1], groups[::-1]) == (low, high)


@pytest.mark.slow
@pytest.mark.parametrize("groups", [3, 10, 50])
@pytest.mark.parametrize(("rate", "correlation"), [(0.05, 0.3), (0.3, 0.3), (0.05, 0.9), (0.3, 0.9)])
def test_intervals_cover_the_true_rate_where_wilsons_do_not(groups, rate, correlation):
    random = np.random.default_rng(1)
    covered = np.zeros(2)
    for _ in range(300):
        events, labels = clustered(random, groups, rate, correlation)
        both = resampled_interval(events, labels), wilson_interval(sum(events), len(events))
        covered += [low <= rate <= high for low, high in both]
    assert covered[0] / 300 > 0.92
    assert covered[1] / 300 < 0.8


@given(st.lists(st.integers(-9, 9), min_size=2, max_size=9))
def test_sign_flips_agree_with_scipy(differences):
    reference = stats.permutation_test((differences,), np.sum, permutation_type="samples")
    assert sign_flip_p(differences) == pytest.approx(reference.pvalue)


@given(st.integers(0, 2000), st.integers(0, 2000))
def test_sign_flips_of_single_images_are_mcnemars_test(a, b):
    assert sign_flip_p([1] * a + [-1] * b) == pytest.approx(mcnemar_p(a, b))


def test_failures_in_one_segment_are_one_piece_of_evidence():
    images = [image(gray=MISS)] * 5 + [image(patch=MISS)] * 20 + [image()] * 60
    groups = ["lost"] * 5 + sorted("abcd" * 20)
    alone, grouped = attack_metrics(images, "p"), attack_metrics(images, "p", groups)
    assert (alone["interval_method"], alone["groups"], alone["beats_noise"]) == ("wilson", None, True)
    assert (grouped["interval_method"], grouped["groups"]) == ("resampled by group", 5)
    assert (grouped["casr"], grouped["beats_noise"]) == (0.25, False)
    assert grouped["casr_ci"] == pytest.approx(stats.beta(1.5, 3.5).interval(0.95), abs=0.02)
    for name in (name for name in alone if name.endswith("_ci") and "alarm" not in name):
        assert np.ptp(grouped[name]) > 2 * np.ptp(alone[name])
    pairs = [(image(), each) for each in images]
    assert compare_builds(pairs, "p")["attacked"]["worse"] == "second"
    test = compare_builds(pairs, "p", groups)["attacked"]
    assert (test["worse"], test["p_value"], test["method"]) == (None, 1, "sign flips by group")


def test_images_that_stand_alone_get_the_plain_methods():
    images = [image(patch=MISS), image(), image()]
    assert attack_metrics(images, "p", [None, None, "a"]) == attack_metrics(images, "p")
    with pytest.raises(ValueError, match="2 groups"):
        attack_metrics(images, "p", ["a", "a"])


def test_photograph_pairs_have_no_clean_and_no_noise_figures():
    images = [{GRAY: HIT, PATCH: MISS}, {GRAY: HIT, PATCH: HIT}, {GRAY: MISS, PATCH: MISS}]
    figures = attack_metrics(images, "p")
    assert (figures["casr"], figures["gray_hits"]) == (0.5, 2)
    absent = {name for name in figures if "clean" in name or "noise" in name or "alarm" in name}
    assert {name for name, value in figures.items() if value is None} == {*absent, "groups"}
    comparison = compare_builds(list(zip(images, images, strict=True)), "p")
    assert comparison["clean"] is comparison["clean_score_shift"] is None
    assert comparison["attacked"]["both"] == 1


def with_groups(figures, path, group_of):
    _, *rows = (figures / "boxes.csv").read_text().splitlines()
    lines = [f"{figures}/{row},{group_of(index)}" for index, row in enumerate(rows)]
    path.write_text("\n".join(["image,x1,y1,x2,y2,split_Group", *lines]), encoding="utf-8")
    return path


def test_a_group_lies_on_one_side_of_the_split(figures, tmp_path):
    table = with_groups(figures, tmp_path / "a.csv", lambda index: f"drive {index // 3}")
    train, val = (load_datasets(table, split)[0].samples for split in ("train", "val"))
    assert len(train) + len(val) == 40
    assert {sample.group for sample in train}.isdisjoint(sample.group for sample in val)
    other = with_groups(figures, tmp_path / "b.csv", lambda index: index // 2)
    assert (
        len({dataset.info.sha256 for path in (table, other) for dataset in load_datasets(path, "all")}) == 2
    )


def test_blank_groups_change_nothing(figures, tmp_path):
    table = with_groups(figures, tmp_path / "a.csv", lambda index: ("", "NA")[index % 2])
    (plain,), (blank,) = load_datasets(figures, "val"), load_datasets(table, "val")
    released = fingerprint([(sample.name, sample.sha256, sample.truth) for sample in plain.samples])
    assert plain.info.sha256 == blank.info.sha256 == released


def test_a_numbered_group_is_the_same_in_any_number_format(figures, tmp_path):
    spellings = ("1000", "1000.0", '"1,000"', "1\u00a0000", '"1.000,00"', "1", "1.5", "007")
    table = with_groups(figures, tmp_path / "a.csv", lambda index: spellings[index % 8])
    assert {sample.group for sample in load_datasets(table, "all")[0].samples} == {"1000", "1", "1.5", "007"}


def test_an_image_in_two_groups_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("image,x1,y1,x2,y2,split_group\na.png,1,1,9,9,one\na.png,2,2,9,9,two\n")
    with pytest.raises(InputError, match=r"line 3 puts a.png in the group 'two'"):
        load_datasets(tmp_path / "a.csv", "all")
