"""VQAScore on CLIP-FlanT5 (Lin et al., 2024), through t2v-metrics 3.0. Version 3.1 removed the model."""

import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from PIL import Image


def score(image: Image.Image, text: str, size: str = "xxl") -> float:
    """`size` is xxl or xl."""
    scorer = _scorer(f"clip-flant5-{size}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "image.png")
        image.save(path)
        return 100 * float(scorer(images=[str(path)], texts=[text])[0][0])


@cache
def _scorer(model: str) -> Any:
    metrics = import_module("t2v_metrics")
    if model not in metrics.list_all_models():
        raise NotImplementedError(
            f"this t2v-metrics has no {model}. Install t2v-metrics==3.0, and choose clip-flant5:xxl or :xl"
        )
    return metrics.VQAScore(
        model=model, device="cuda" if import_module("torch").cuda.is_available() else "cpu"
    )
