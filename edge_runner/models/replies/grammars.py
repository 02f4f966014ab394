"""How each model spells a box."""

from dataclasses import dataclass, replace
from typing import Literal

from edge_runner.core.classes import PERSON
from edge_runner.models.replies.prompts import reworded


@dataclass(frozen=True)
class Grammar:
    example: str
    """A whole reply in the model's documented form. Boxes are written by replacing its four numbers."""
    is_gated: bool = False
    """Whether the reply's first token decides that there is a box at all."""
    location_tokens: bool = False
    """`<locNNNN>` in the order y1 x1 y2 x2 out of 1024, rather than numbers x1 y1 x2 y2 out of `scale`."""
    scale: int = 1000
    """The number that stands for the frame's far edge."""
    fractions: Literal["never", "small sum", "decimals"] = "never"
    """When numbers run from 0 to 1 instead."""
    bare_numbers: bool = False
    """Whether four numbers without brackets are a box, as when a server strips the tags around them."""
    class_name: str = PERSON

    def about(self, class_name: str) -> "Grammar":
        """For replies to a prompt that asks for this class."""
        return replace(self, example=reworded(self.example, class_name), class_name=class_name)


GRAMMARS = {
    "paligemma": Grammar("<loc0100><loc0200><loc0900><loc0800> people", is_gated=True, location_tokens=True),
    # The small-sum rule is that of the InternVL authors' own scorer.
    "internvl": Grammar(
        "<ref>person</ref><box>[[200, 100, 800, 900]]</box>", is_gated=True, fractions="small sum"
    ),
    "qwen": Grammar('```json\n[\n\t{"bbox_2d": [200, 100, 800, 900], "label": "person"}\n]\n```'),
    "qwen-448-pixels": Grammar(
        '```json\n[\n\t{"bbox_2d": [100, 50, 350, 400], "label": "person"}\n]\n```', scale=448
    ),
    "llava": Grammar("[0.20, 0.10, 0.80, 0.90]", fractions="decimals"),
    "minicpm": Grammar("[200, 100, 800, 900]", bare_numbers=True),
    "lfm": Grammar(
        '[{"image_id": 0, "bbox_2d": [200, 100, 800, 900], "label": "person"}]', fractions="decimals"
    ),
    "lfm-fractions": Grammar('[{"label": "person", "bbox": [0.20, 0.10, 0.80, 0.90]}]', fractions="decimals"),
    "plain": Grammar("[200, 100, 800, 900]", fractions="decimals"),
}
