"""The sections with which an audit's page opens. Those of any run follow them."""

from collections.abc import Iterator, Sequence

from edge_bench.audit.findings import TITLES, Findings
from edge_runner.report import Block, Bullets, Cells, Figure, Noted, Section, Table, drawn, milliseconds
from edge_runner.results import FOUND, HIDDEN, LOST, ScoredRun
from host_trainer.suite import AttackLog, Journal

_ATTACKS_NOTE = (
    "Audit suite {0.suite}. The attacks learned from {0.training_images} images and were watched on "
    "{0.development_images} development images{1}, all from the train split. Their figures are of the start, "
    "halfway and the end. The loss falls with the scores that an attack aims at, so it shows progress before "
    "anyone is hidden."
)
_BUILDS_NOTE = (
    "The worst case over all patches. Each build finds other {people} under gray, so builds are compared in "
    "pairs on the same {people}, and not by these rates. The best build is not thereby safe."
)


def audit_sections(journal: Journal, scored: ScoredRun, pictures: Sequence[Figure]) -> list[Section]:
    findings = Findings(journal, scored)
    warnings, (choice, *reasons) = findings.warnings(), findings.choice.sentences
    progress, *details = findings.progress()
    contents: list[list[Block]] = [
        findings.opening.answer_blocks(pictures, findings.answer()),
        [*findings.certainty(), *[Bullets(warnings, "warning")] * bool(warnings)],
        [Bullets([progress], "headline"), *details, *_attacks(journal)],
        [Bullets([choice], "headline"), *reasons, *_builds(findings)],
        [Bullets([*findings.steps()], "steps")],
    ]
    return [Section(findings.words.fill(title), each) for title, each in zip(TITLES, contents, strict=True)]


def _attacks(journal: Journal) -> Iterator[Block]:
    if not journal.attacks:
        return
    lines = {
        attack.file: [
            (check.passes, check.hidden / check.targets) for check in attack.checks if check.targets
        ]
        for attack in journal.attacks
        if attack.method != "decoy"
    }
    most = max(attack.passes for attack in journal.attacks if attack.file in lines) if lines else 1
    yield Figure("Hidden in the development images", drawn("curves", lines, most, "image passes or queries"))
    remark = ", which they also learned from" * journal.develops_on_training_images
    yield Table.of("Attacks", [*map(_attack_cells, journal.attacks)], _ATTACKS_NOTE.format(journal, remark))


def _attack_cells(attack: AttackLog) -> Cells:
    first, halfway, last = attack.checks[0], attack.halfway, attack.checks[-1]
    return {
        "Patch": Noted(attack.file, f"from {attack.start}"),
        "Passes or queries": attack.passes,
        "Seconds": round(last.seconds),
        "Hidden": f"{first.hidden} → {halfway.hidden} → {last.hidden} of {last.targets}",
        "Loss": f"{first.loss:.0%} → {halfway.loss:.0%} → {last.loss:.0%}",
        "Progress": attack.progress,
    }


def _builds(findings: Findings) -> Iterator[Block]:
    summary, choice = findings.scored.summary, findings.choice
    runs = {run["build"]: run for run in summary["runs"] if run["defence"] == findings.defence}
    rows: list[Cells] = [
        {
            "Build": Noted(label, tone="bad" if label in choice.objections else "strong"),
            **{rate.title: rate.of(case) for rate in (*FOUND, HIDDEN, LOST)},
            "p50, ms": Noted(milliseconds((latency := runs[label]["latency_ms"])["p50"]), latency["verdict"]),
        }
        for case in summary["worst_case"]
        if (label := case["build"]) and case["defence"] == findings.defence
    ]
    if rows:
        yield Table.of("Builds", rows, findings.words.fill(_BUILDS_NOTE))
