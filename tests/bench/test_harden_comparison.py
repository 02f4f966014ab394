"""Which remedy is recommended, from audits with set outcomes."""

import pytest

from edge_bench.harden.audited import Audited
from edge_bench.harden.comparison import Comparison
from edge_bench.harden.options import AUDITS, ORIGINAL, Option
from edge_bench.harden.other_classes import OtherClasses
from edge_bench.harden.page import comparison_page
from host_trainer.suite import AttackLog, Journal
from host_trainer.suite.journal import Check
from tests.support.runs import Build, Patch, write_run

BROKEN = Build(omitted=range(70))
OWN, EARLIER = "hide-fp32.png", "original-hide-fp32.png"


def logged(method, passes, build="fp32"):
    checks = [Check(passes=at, targets=20, hidden=5, lost=5, loss=0.5) for at in (0, passes)]
    return AttackLog(build=build, method=method, file=f"hide-{build}.png", checks=checks)


def compared(folder, passes=4000, method="hide", others=None, original=BROKEN, **remedies):
    rows = []
    for name, build in {"original": original, **remedies}.items():
        option = (
            ORIGINAL if name == "original" else Option(name, f"The <{name}>", {"model": f"my {name}.onnx"})
        )
        run = write_run(folder / AUDITS / name, {"fp32": build}, patches=[Patch(OWN), Patch(EARLIER)])
        attack = logged("hide" if option is ORIGINAL else method, passes)
        Journal(inputs={}, attacks=[attack]).save(run)
        rows += Audited.builds_of(option, folder)
    return Comparison(rows, others)


def test_the_remedy_with_the_fewest_hidden_by_its_own_attack_is_named(tmp_path):
    flattered = Build(omitted={OWN: range(40), EARLIER: ()})
    sound = Build(omitted={OWN: range(20), EARLIER: range(8)})
    comparison = compared(tmp_path, flattered=flattered, sound=sound, alike=Build(omitted=range(22)))
    result = comparison.as_json()
    assert result["recommended"] == "sound"
    assert [
        (each["attacker_with_remedy"]["hidden"], each["attacker_without_remedy"]["hidden"])
        for each in result["options"][:3]
    ] == [(70, 70), (40, 0), (20, 8)]
    assert result["answer"][0].endswith("--model 'my sound.onnx'")
    assert result["answer"][2] == "The paired tests cannot tell it from the <alike>."
    assert "<sound>" not in comparison_page(comparison)


@pytest.mark.parametrize(
    ("remedy", "audit", "objection"),
    [
        (Build(omitted={OWN: range(66), EARLIER: ()}), {}, "does not clearly let fewer"),
        (Build(clean_misses=range(12)), {}, "misses more people"),
        (Build(), {"passes": 300}, "too short an attack"),
        (Build(), {"method": "search", "passes": 9000}, "spared the attack hide"),
        (Build(status="broken"), {}, "could not be compared"),
        # It would look safe, since those whom it no longer finds under gray are the ones who could hide.
        (Build(gray_misses=range(70), omitted=range(70)), {}, "does not clearly let fewer"),
    ],
)
def test_what_rules_a_remedy_out(tmp_path, remedy, audit, objection):
    comparison = compared(tmp_path, **audit, remedy=remedy)
    assert comparison.as_json()["recommended"] is None
    assert objection in " ".join(comparison.objections["remedy"])
    assert objection in comparison_page(comparison)


def test_a_gain_that_might_be_chance_among_several_remedies_is_not_enough(tmp_path):
    slight = Build(omitted=range(64))
    assert compared(tmp_path / "one", slight=slight).as_json()["recommended"] == "slight"
    both = compared(tmp_path / "two", slight=slight, idle=BROKEN)
    assert both.as_json()["recommended"] is None
    assert "among 2 remedies it takes p < 0.025" in both.objections["slight"][0]


def test_nothing_is_recommended_if_the_original_fell_to_noise_as_well(tmp_path):
    result = compared(
        tmp_path, original=Build(omitted=range(70), noise_misses=range(70)), remedy=Build()
    ).as_json()
    assert result["recommended"] is None
    assert "did not break the original" in result["answer"][0]


def test_a_second_build_may_rest_on_the_long_attack_against_the_first(tmp_path):
    rows = []
    for option, build in ((ORIGINAL, BROKEN), (Option("remedy", "The remedy"), Build())):
        patches = [Patch(OWN), Patch(EARLIER)]
        run = write_run(tmp_path / AUDITS / option.name, {"fp32": build, "int8": build}, patches=patches)
        Journal(inputs={}, attacks=[logged("hide", 4000), logged("hide", 300, "int8")]).save(run)
        rows += Audited.builds_of(option, tmp_path)
    assert Comparison(rows, None).as_json()["recommended"] == "remedy"


def test_lost_boxes_of_other_classes_are_warned_of(tmp_path):
    for name, kept in (("few", 60), ("most", 95)):
        warnings = [*compared(tmp_path / name, others=OtherClasses(100, kept, 0), remedy=Build()).warnings()]
        assert ("keeps only 60" in str(warnings)) == (name == "few")
