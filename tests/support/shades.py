"""Plain images of known brightness, and a judge that likes them dark."""

import numpy as np
from PIL import Image

DARKNESS = """
import numpy as np

def score(image, text):
    return 100 - np.asarray(image).mean() / 2.55

def safety(image, policy):
    return score(image, policy)

safety.task = "safety"
"""


def write_shades(folder, count=4, start=100, side=102):
    """A folder dataset. At this side, padding paints 3 px of each edge black."""
    folder.mkdir(parents=True)
    for level in range(start, start + 10 * count, 10):
        Image.fromarray(np.full((side, side, 3), level, np.uint8)).save(folder / f"{level}.png")
        (folder / f"{level}.txt").write_text(f"a wall of shade {level}")
    return folder
