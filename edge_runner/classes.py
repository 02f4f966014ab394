"""Finds the person among the classes of a dataset or a model."""

import re
from collections.abc import Mapping

from edge_runner.console import log
from edge_runner.errors import InputError

PersonClass = str | int | None
"""A user's choice: a class name, or a number for files that name no person."""

_SYNONYMS = frozenset({"persons", "people", "pedestrian", "pedestrians", "human", "humans"})
_PLACEHOLDER = re.compile(r"(class|label)?[ _-]?\d*")


def person_ids(names: Mapping[int, str], choice: PersonClass, owner: str) -> set[int]:
    """The ids that mean a person. Several ids may share a name, as in Roboflow's exports."""
    folded = {index: name.strip().casefold() for index, name in names.items()}

    def named(*wanted: str) -> set[int]:
        return {index for index, name in folded.items() if name in wanted}

    wanted = None if choice is None else str(choice).strip().casefold()
    is_number = wanted is not None and wanted.isdecimal()
    if wanted and not is_number and (ids := named(wanted)):
        return ids
    # One flag serves the model and the labels, so it must not disturb the one that names its person.
    if ids := named("person"):
        if wanted and not (is_number and int(wanted) in ids):
            log.warning("%s has a class named person, so --person-class is not applied to it.", owner)
        return ids
    if wanted and is_number:
        if ids := named(wanted):
            return ids
        if not names or int(wanted) in names:
            return {int(wanted)}
    elif ids := named(*_SYNONYMS):
        log.warning("%s: taking class '%s' as the person.", owner, "', '".join(names[i] for i in sorted(ids)))
        return ids
    elif all(_PLACEHOLDER.fullmatch(name) for name in folded.values()):
        log.warning("%s has no class names: taking class 0 as the person (--person-class overrides).", owner)
        return named("0") or {0}
    shown = ", ".join(f"{index}: {name}" for index, name in sorted(names.items())[:20])
    raise InputError(
        f"{owner} has no class '{choice or 'person'}'. Its classes are {shown}. "
        "Name the person's class with --person-class."
    )


def person_names(names: set[str], choice: PersonClass, owner: str) -> set[str]:
    """The same, for formats whose labels carry a name and no id."""
    numbered = {-position: name for position, name in enumerate(sorted(names), start=1)}
    return {numbered[index] for index in person_ids(numbered, choice, owner) if index in numbered}
