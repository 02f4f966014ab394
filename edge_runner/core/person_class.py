"""Finds the person among the classes of a dataset or a model."""

import re
import unicodedata
from collections.abc import Collection, Mapping

from edge_runner.core.console import log
from edge_runner.core.errors import InputError

PersonClass = str | int | None
"""A user's choice: a class name, a number for files that name no person, or both, as in `guard=0`."""

_SYNONYMS = frozenset({"persons", "people", "pedestrian", "pedestrians", "human", "humans"})
_WORDS_FOR_PEOPLE = re.compile(
    r"(person|people|pedestrian|ped|human|worker|operator|employee|staff|visitor|customer|passenger|player"
    r"|walker|man|men|woman|women|child|children|adult|persona|personne|personen|pessoa|mensch)s?"
)
_WORDS_FOR_THINGS = re.compile(
    r"(car|truck|bus|van|vehicle|bicycle|bike|motorcycle|motorbike|train|boat|airplane|forklift|pallet|robot"
    r"|traffic light|stop sign|cone|helmet|vest|chair|bottle|dog|cat|bird|horse|cow|sheep|animal)s?"
)
PLACEHOLDER = re.compile(r"(class|label)?[ _-]?\d*")


def person_ids(
    names: Mapping[int, str], choice: PersonClass, owner: str, annotated: Collection[int] | None = None
) -> set[int]:
    """The ids that mean a person. Several ids may share a name, as in Roboflow's exports.

    Labels give `annotated`, the ids that have a box: tools also list classes that nobody drew.
    """
    declared = {index: plain_name(name) for index, name in names.items()}
    folded = {index: name for index, name in declared.items() if annotated is None or index in annotated}
    name, number = name_and_number(choice)

    def named(*wanted: str) -> set[int]:
        return {index for index, each in folded.items() if each in wanted}

    if name and name in declared.values():
        return named(name)
    # One flag serves the model and the labels, so it must not disturb the one that names its person.
    if ids := named("person"):
        check_means_a_person(choice, owner)
        if (name or number is not None) and number not in ids:
            log.warning("%s has a class named person, so --person-class is not applied to it.", owner)
        return ids
    if number is not None:
        if ids := named(str(number)):
            return ids
        if not names or number in names:
            return {number}
    elif ids := named(*_SYNONYMS):
        check_means_a_person(choice, owner)
        log.warning("%s: taking class '%s' as the person.", owner, "', '".join(names[i] for i in sorted(ids)))
        return ids
    elif all(map(PLACEHOLDER.fullmatch, (folded or declared).values())):
        return _without_names(folded, name, owner, annotated)
    if not _SYNONYMS.union(["person"]).isdisjoint(declared.values()) and number is None:
        return set()
    raise InputError(
        f"{owner} has no class '{choice or 'person'}'. Its classes are "
        f"{listed_classes(names, annotated or names)}. Name the person's class with --person-class, "
        "or measure another with --class.",
        option="--person-class",
    )


def check_means_a_person(choice: PersonClass, owner: str) -> None:
    """For an owner that will stand by its people, whatever the other side makes of the choice."""
    name, _ = name_and_number(choice)
    if _WORDS_FOR_THINGS.fullmatch(name):
        raise InputError(
            f"{owner} has people but no class '{name}' to choose, so people would be scored against "
            f"'{name}'. Give the name of the person's class, or use --class for other things.",
            option="--person-class",
        )


def may_be_a_person(name: str) -> bool:
    """Such as `Pedestrian`, or `person-sitting` from a tool that joins attributes to the name."""
    return any(map(_WORDS_FOR_PEOPLE.fullmatch, re.split(r"[\W\d_]+", plain_name(name))))


def listed_classes(names: Mapping[int, str], ids: Collection[int]) -> str:
    def shown(index: int) -> str:
        return names[index] if index < 0 and index in names else f"{index}: {names.get(index, 'no name')}"

    return ", ".join(map(shown, sorted(ids, key=abs)[:20]))


def plain_name(name: str) -> str:
    """Names are typed by hand, so `Person.` and one in full-width letters are the same class."""
    return unicodedata.normalize("NFKC", name).strip().casefold().removesuffix(".")


def name_and_number(choice: PersonClass) -> tuple[str, int | None]:
    text = "" if choice is None else plain_name(str(choice))
    name, _, number = (part.strip() for part in text.rpartition("="))
    return (name, int(number)) if number.isdecimal() else (text, None)


def _without_names(
    folded: Mapping[int, str], name: str, owner: str, annotated: Collection[int] | None
) -> set[int]:
    if name and not _WORDS_FOR_PEOPLE.fullmatch(name):
        raise InputError(
            f"{owner} has no class names, so nothing says which of its classes is '{name}'. Add the number "
            f"that it has there: --person-class '{name}=0' if it is class 0.",
            option="--person-class",
        )
    numbers = {index: folded.get(index, str(index)) for index in annotated or folded}
    # Some tools count from 1.
    first = "1" if annotated and set(numbers.values()) == {"1"} else "0"
    log.warning(
        "%s has no class names: taking class %s as the person (--person-class overrides).", owner, first
    )
    return {index for index, text in numbers.items() if text == first} or {0}
