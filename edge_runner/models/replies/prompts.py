"""Prompts and replies are written for people. This words them for another class."""

import re

from edge_runner.core.classes import PERSON

# "all people" becomes the bare name, which is how PaliGemma was taught to be asked and needs no plural.
_PEOPLE = re.compile(r"\b(?P<article>a )?(?:person|(?:all )?(?:people|persons|pedestrians|humans))\b")


def spoken(class_name: str) -> str:
    return " ".join(class_name.replace("_", " ").split())


def reworded(text: str, class_name: str) -> str:
    if class_name == PERSON:
        return text
    name = spoken(class_name)
    article = "an " if name.startswith(tuple("aeiou")) else "a "
    return _PEOPLE.sub(lambda found: article + name if found["article"] else name, text)
