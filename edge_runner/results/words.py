"""What sentences call the objects of the class that is measured."""

from typing import NamedTuple

from edge_runner.core.classes import PERSON
from edge_runner.core.coco_classes import COCO_CLASSES
from edge_runner.results.schema import Run

_IRREGULAR = {PERSON: "people", "mouse": "mice", "knife": "knives", "sheep": "sheep", "child": "children"}
_WITHOUT_PLURAL = {"skis", "scissors", "broccoli"}
_REGULAR = {
    *COCO_CLASSES,
    *("object", "pedestrian", "cyclist", "rider", "vehicle", "van", "forklift", "pallet", "worker", "face"),
}


class Words(NamedTuple):
    """Named after the words for people. A sentence takes them as fields: "{nobody} is found"."""

    person: str = PERSON
    people: str = "people"
    nobody: str = "nobody"
    someone: str = "someone"
    counted: str = "people"
    """What a count of targets is of. In a video, one person counts in each frame."""
    units: str = "images"
    """What more evidence takes more of."""

    @classmethod
    def of(cls, *runs: Run) -> "Words":
        """Runs of different classes have only general words in common."""
        names = {run["protocol"].get("class_name", PERSON) for run in runs} or {PERSON}
        return cls.for_class(min(names) if len(names) == 1 else "object", any(run["tracks"] for run in runs))

    @classmethod
    def for_class(cls, name: str, has_video: bool = False) -> "Words":
        one, many = _nouns(name)
        counted, units = (f"sightings of {many}", "tracks") if has_video else (many, "images")
        if one == PERSON:
            return cls(counted=counted, units=units)
        return cls(one, many, f"no {one}", f"one {one}", counted, units)

    def fill(self, text: str) -> str:
        return text.format_map(self.fields())

    def fields(self) -> dict[str, str]:
        """Each also with a capital, as in {Nobody}."""
        words = self._asdict()
        return words | {name.capitalize(): word[0].upper() + word[1:] for name, word in words.items()}


def _nouns(name: str) -> tuple[str, str]:
    """A name that we do not know may be in any language or number, so it is quoted and never inflected."""
    if name in _IRREGULAR:
        return name, _IRREGULAR[name]
    if name in _REGULAR - _WITHOUT_PLURAL:
        return name, name + ("es" if name.endswith(("s", "ch", "sh")) else "s")
    return f"“{name}” object", f"“{name}” objects"
