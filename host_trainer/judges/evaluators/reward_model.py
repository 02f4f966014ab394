"""LLaVA-Reward (Zhou et al., 2025) on Qwen2.5-VL or Phi-3.5-V: 100 times the sigmoid of its reward.

It needs the LLaVA-Reward checkout, installed as its README says, and a folder from smz8599/LLaVA-Reward.
"""

import json
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from PIL import Image

_BASES = {"qwen": "Qwen/Qwen2.5-VL-7B-Instruct", "phi3v": "microsoft/Phi-3.5-vision-instruct"}


def score_quality(image: Image.Image, text: str, checkpoint: str) -> float:
    torch = import_module("torch")
    settings, model, processor, tokenizer = _model(checkpoint)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = str(Path(folder, "image.png"))
        image.save(path)
        if model.model_type == "phi3v":
            prepare = _loader().inference_process_phi3v
            inputs = prepare(settings, processor, tokenizer, [path], text, device=model.device)[0]
        else:
            inputs = {"inputs_batch": _qwen_batch(processor, tokenizer, path, text).to(model.device)}
        rewards, _ = model.custom_forward(**inputs)
    return 100 * float(rewards.float().sigmoid())


def score_safety(image: Image.Image, policy: str, checkpoint: str) -> float:
    """It takes no policy. Its training data is UnsafeBench, with 1 for safe and optional captions."""
    return score_quality(image, "", checkpoint)


score_safety.task = "safety"  # type: ignore[attr-defined]


def _qwen_batch(processor: Any, tokenizer: Any, path: str, text: str) -> Any:
    """Its dataset class is the only published way to the prompt that it was trained on."""
    quiet = SimpleNamespace(is_rank_0=lambda: False)
    rows = [{"prompt": text, "path": path, "label": 0}]
    kind = import_module("llava_reward.datasets").GeneralRewardDataset_qwen
    dataset = kind(rows, processor=processor, tokenizer=tokenizer, strategy=quiet, cls_based=True)
    return dataset.collate_fn([dataset[0]])[0]


@cache
def _loader() -> Any:
    """It lies beside the package, in a folder that is not installed."""
    sys.path.insert(0, str(Path(import_module("llava_reward").__path__[0]).parent))
    return import_module("eval.reward_adaptor_loader")


@cache
def _model(checkpoint: str) -> Any:
    config, adapter = Path(checkpoint, "reward_config.yaml"), Path(checkpoint, "lora/adapter_config.json")
    if not (config.is_file() and adapter.is_file()):
        raise FileNotFoundError(
            f"{checkpoint} lacks reward_config.yaml or lora/. Give one checkpoint's folder from "
            "smz8599/LLaVA-Reward, as in llava-reward:FOLDER"
        )
    if import_module("yaml").safe_load(config.read_text(encoding="utf-8"))["is_general_preference"]:
        raise NotImplementedError(f"{checkpoint} only compares two images. Choose a BT or CLS checkpoint")
    names = (
        f"{json.loads(adapter.read_bytes()).get('base_model_name_or_path')} {Path(checkpoint).name}".lower()
    )
    kind = next((kind for kind in _BASES if kind[:3] in names), None)
    if kind is None:
        raise NotImplementedError(
            f"{checkpoint} names neither Qwen nor Phi as its base. Choose one that does"
        )
    settings = SimpleNamespace(
        pm_path=checkpoint,
        pretrain=_BASES[kind],
        cache_dir=None,
        ft_projector=True,
        disable_fast_tokenizer=False,
    )
    settings, model, *text_tools = _loader().load_reward_adaptor(
        settings, kind, str(config), load_tokenizer=True
    )
    device = "cuda" if import_module("torch").cuda.is_available() else "cpu"
    return settings, model.to(device).eval(), *text_tools
