"""Finds the class that is measured among those of a model or a dataset."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TypedDict

from edge_runner.core.coco_classes import COCO_CLASSES
from edge_runner.core.console import log
from edge_runner.core.errors import InputError
from edge_runner.core.person_class import (
    PLACEHOLDER,
    PersonClass,
    listed_classes,
    may_be_a_person,
    name_and_number,
    person_ids,
    plain_name,
)

PERSON = "person"


@dataclass(frozen=True)
class TargetClass:
    """What `--class` says: a name, the model's number, or both."""

    name: str
    number: int | None


ClassChoice = PersonClass | TargetClass


class ModelClass(TypedDict):
    """As `Model` stores it."""

    person_class: int
    class_name: str


def class_choice(person_class: PersonClass, target_class: str | int | None) -> ClassChoice:
    """From `--person-class` and `--class`."""
    if target_class is None:
        return person_class
    if person_class is not None:
        remedy = "Keep --class, which also takes a name with the model's number, as in guard=0."
        raise InputError("--class and --person-class do not go together.", remedy, option="--class")
    name, number = name_and_number(target_class)
    if not name and number is None:
        raise InputError("--class is empty.", "Give a name or a number.", option="--class")
    return None if (name, number) == (PERSON, None) else TargetClass(name, number)


def choice_for_labels(choice: ClassChoice, class_name: str, model_number: int) -> ClassChoice:
    """Labels number their classes in their own way, so they are asked for the model's name."""
    if class_name != PERSON:
        return TargetClass(class_name, model_number)
    return None if isinstance(choice, TargetClass) else choice


def chosen_name(choice: ClassChoice) -> str:
    return choice.name or f"class {choice.number}" if isinstance(choice, TargetClass) else PERSON


def model_class(names: Mapping[int, str], count: int | None, choice: ClassChoice, owner: str) -> ModelClass:
    """In a model that has `count` classes, if that is known."""
    if not isinstance(choice, TargetClass):
        check_has_class(number := min(person_ids(names, choice, owner)), count, owner)
        return {"person_class": number, "class_name": PERSON}
    names = {} if _are_placeholders(names) else names
    if not names and count == len(COCO_CLASSES) and (not choice.name or choice.number is None):
        log.warning(
            "%s has no class names: taking its 80 classes as COCO's (--class NAME=N overrides).", owner
        )
        names = dict(enumerate(COCO_CLASSES))
    named = _named(names, choice.name)
    if choice.number is None and not named:
        known = f"Its classes are {listed_classes(names, names)}." if names else "It has no class names."
        remedy = f"Correct --class, or add the model's number for it: --class '{choice.name}=0' for class 0."
        raise InputError(f"{owner} has no class '{choice.name}'. {known}", remedy, option="--class")
    number = min(named) if choice.number is None else choice.number
    if named and number not in named:
        cause = f"In {owner}, '{choice.name}' is class {min(named)}, not {number}."
        raise InputError(cause, "Correct --class.", option="--class")
    check_has_class(number, count or (max(names) + 1 if names else None), owner, "--class")
    name = names[number] if named else choice.name or names.get(number, f"class {number}")
    return {"person_class": number, "class_name": plain_name(name)}


def check_has_class(number: int, count: int | None, owner: str, flag: str = "--person-class") -> None:
    if count is not None and number >= count:
        raise InputError(f"{owner} has classes 0 to {count - 1} only.", f"Correct {flag}.", option=flag)


def labelled_ids(
    names: Mapping[int, str], annotated: Collection[int], choice: ClassChoice, owner: str
) -> set[int]:
    """The ids of the class in labels, where `annotated` are those that have a box."""
    if not annotated:
        return set()
    if isinstance(choice, TargetClass):
        return _labelled_target_ids(names, annotated, choice, owner)
    people = person_ids(names, choice, owner, annotated)
    others = set(annotated) - people if names else set()
    if doubtful := [index for index in others if index not in names or may_be_a_person(names[index])]:
        log.warning(
            "%s: these classes do not count as people: %s. If they are, give them the person's class.",
            owner,
            listed_classes(names, doubtful),
        )
    return people


def labelled_names(names: set[str], choice: ClassChoice, owner: str) -> set[str]:
    """The same, for formats whose labels carry a name and no id."""
    numbered = {-position: name for position, name in enumerate(sorted(names), start=1)}
    chosen = labelled_ids(numbered, numbered, choice, owner)
    return {numbered[index] for index in chosen if index in numbered}


def _labelled_target_ids(
    names: Mapping[int, str], annotated: Collection[int], choice: TargetClass, owner: str
) -> set[int]:
    if named := _named(names, choice.name):
        return named
    if choice.number is not None and _are_placeholders(names):
        log.warning("%s has no class names: taking its class %d, as in the model.", owner, choice.number)
        return _named(names, str(choice.number)) or {choice.number}
    raise InputError(
        f"{owner} has no class '{chosen_name(choice)}'. Its classes are {listed_classes(names, annotated)}.",
        f"Give the labels' name for it with the model's number, as in --class NAME={choice.number or 0}.",
        option="--class",
    )


def _named(names: Mapping[int, str], wanted: str) -> set[int]:
    """`stop_sign` is `stop sign`."""

    def joined(name: str) -> str:
        return re.sub(r"[\s_-]+", "", plain_name(name))

    return {index for index, name in names.items() if wanted and joined(name) == joined(wanted)}


def _are_placeholders(names: Mapping[int, str]) -> bool:
    return all(PLACEHOLDER.fullmatch(plain_name(name)) for name in names.values())
