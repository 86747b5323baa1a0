"""What the transformers-based adapters share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from benchmark.backbones.weights import load_exactly, read_tensors, reading, uninitialised
from benchmark.errors import BenchmarkError

MODEL_FILES = ("model.safetensors", "config.json", "preprocessor_config.json")


def load_pretrained(
    model_class: Any, files: Sequence[Path]
) -> tuple[Any, Any, list[float], list[float]]:
    """The model, its tokenizer, and its images' mean and spread. `files` begins as MODEL_FILES."""
    weights, config_file, preprocessor_file = files[:3]
    with reading(config_file):
        described = json.loads(config_file.read_bytes())
    if described.get("model_type") != (wanted := model_class.config_class.model_type):
        raise BenchmarkError(
            f"{config_file} is of type {described.get('model_type')}, not {wanted}."
        )
    with uninitialised():
        model = model_class(model_class.config_class.from_dict(described))
    load_exactly(model, read_tensors(weights, "state_dict"), weights)
    with reading(config_file.parent):
        tokenizer = AutoTokenizer.from_pretrained(config_file.parent, trust_remote_code=False)
    with reading(preprocessor_file):
        images = json.loads(preprocessor_file.read_bytes())
        return model, tokenizer, images["image_mean"], images["image_std"]


def input_size(requested: int | None, vision_config: Any) -> int:
    size: int = requested or vision_config.image_size
    if size % vision_config.patch_size:
        raise BenchmarkError(
            f"--model.image_size {size} is not a multiple of the patch size, "
            f"{vision_config.patch_size}."
        )
    return size
