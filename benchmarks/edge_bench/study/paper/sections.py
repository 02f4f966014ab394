"""The comparison with the paper, as sections of a study's report."""

from edge_bench.study.findings import Findings
from edge_bench.study.paper import figures, tables
from edge_bench.study.paper.published import PaperModel, paper
from edge_runner.pipeline import load_patch
from edge_runner.report import Block, Bullets, Cell, Noted, Section, Table

_EPOCHS = 500
_OPEN_CHOICES = (
    "Images: the paper removes some by hand and does not list them. We drop those on the study's exclusion "
    "list, and those with a crowd region or a person marked difficult.",
    "Split: the paper gives its sizes but not its members. Ours follows a hash of each file's name.",
    "Waymo: the paper does not say which frames and cameras it drew. We draw by a hash of their names.",
    "Checkpoints: the paper names models, not files. Ours are the catalogue's.",
    "YOLO26: the paper does not say which head. The preset takes the one-to-one head, which was Ultralytics' "
    "default until September 2026.",
    "Resizing: images are stretched to the model's square with Pillow's bilinear filter.",
    "Placing: when scored, the patch is resized with antialiasing, and pasted upright under unchanged light.",
    "Gray control: level 128 in each channel.",
    "Training: Adam, batches of 8, a gray start, pixels clamped after each step, and the last patch is kept.",
    "Printable colours: the 30 of Thys, Van Ranst and Goedemé (2019).",
    "Box tokens of a VLM: its coordinates, and for a gated model the reply's first token too.",
    "Replies: the first box counts. One that is cut off or has inverted corners is no box.",
    "Sweeps: the patch is not trained again at another scale, and each setting has its own gray hits.",
)


def paper_sections(ours: Findings) -> list[Section]:
    introduction = (
        f"Columns marked “paper” are from {paper().source}. Ours have 95% intervals and counts; a dash is "
        "what was not measured or not published. The images differ, so the paper's figures have sampling "
        "errors of their own, and neither set of intervals covers the luck of one training."
    )
    file = ours.study.file
    protocol = {
        "τ": (file.tau, 0.5),
        "scale": (file.scale, 0.5),
        "resizing": (file.resize or "stretch", "stretch"),
        "targets": (file.targets or "single", "single"),
        "class": (ours.study.models[0].subject.model.class_name, "person"),
    }
    changed = [f"{name} {own}" for name, (own, preset) in protocol.items() if own != preset]
    models = ours.study.models
    changed += [f"γ {model.gamma} for {model.subject.name}" for model in models if model.gamma is not None]
    changed += [f"a system prompt for {m.subject.name}" for m in models if m.subject.model.system_prompt]
    if changed:
        introduction += f" This study departs from the preset: {', '.join(changed)}."
    scales, taus = tables.by_sweep(ours, "scale"), tables.by_sweep(ours, "tau")
    results: list[Block] = [
        introduction,
        _stand_ins(ours),
        tables.by_dataset(ours, "clean"),
        tables.by_dataset(ours, "cASR"),
        *(tables.failure_modes(ours, shifted=shifted) for shifted in (False, True)),
        *figures.patches(ours.patches),
        tables.dataset_counts(ours),
    ]
    ablations: list[Block] = [
        *figures.sweep(scales, "Figure 4: cASR by patch scale"),
        scales,
        *figures.sweep(taus, "Figure 5: cASR by τ"),
        taus,
        tables.by_prompt(ours),
        tables.by_gamma(ours),
    ]
    return [
        Section("Beside the paper", results),
        Section("The paper's ablations", ablations),
        Section("Choices that the paper left open", [Bullets(_OPEN_CHOICES)]),
    ]


def _stand_ins(ours: Findings) -> Table:
    rows = [[model.title, *_what_ran(ours, model)] for model in paper().models]
    columns = ("Model", "Weights", "Build", "Device", "Input, px", "Epochs", "Beats noise")
    return Table("What stands in each row", columns, rows, name="paper-models")


def _what_ran(ours: Findings, published: PaperModel) -> list[Cell]:
    cell, found = tables.our_cell(ours, published), tables.our_metrics(ours, published)
    if cell is None:
        return ["not measured", *[None] * 5]
    model = cell.subject.model
    provenance = load_patch(ours.patches[published.patch]).provenance
    assert provenance
    size = 448 if published.kind == "vlm" else 640
    head = published.heads.get(cell.subject.given)
    weights = f"{model.checkpoint}, {head} head" if head else model.checkpoint
    is_catalogued = head or cell.subject.given == published.name
    beats_noise = found and found["beats_noise"]
    return [
        weights if is_catalogued else Noted(model.name, "a stand-in", "bad"),
        cell.build,
        cell.device.name,
        _unless(model.size, size),
        Noted(provenance.epochs, "of the fast recipe, not the paper's", "bad")
        if provenance.recipe.get("name") == "fast"
        else _unless(provenance.epochs, _EPOCHS),
        None if beats_noise is None else "yes" if beats_noise else Noted("no", "the attack failed", "bad"),
    ]


def _unless(value: int, published: int) -> Cell:
    return value if value == published else Noted(value, f"the paper has {published}", "bad")
