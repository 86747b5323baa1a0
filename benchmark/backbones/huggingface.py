"""What the transformers-based adapters share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from transformers import AutoTokenizer

from benchmark.backbones import quick_gelu
from benchmark.backbones.base import Backbone
from benchmark.backbones.towers import Tower
from benchmark.backbones.weights import (
    first_choice,
    load_exactly,
    model_files,
    reading,
    uninitialised,
)
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings

_IMAGES_FILE = "preprocessor_config.json"
_PROCESSOR_FILE = "processor_config.json"
_IMAGE_SECTION = "image_processor"
_TOKENIZER_FILE = "tokenizer.json"


def image_processing(path: Path) -> dict[str, Any]:
    """What a processor's file says about images."""
    with reading(path):
        content = json.loads(path.read_bytes()) if path.exists() else {}
        return dict(content.get(_IMAGE_SECTION, content))


def _image_statistics(path: Path) -> tuple[list[float], list[float]] | None:
    """The mean and deviation that a processor's file gives, if it is about images."""
    images = image_processing(path)
    if not images.get("do_normalize", True):
        return [0, 0, 0], [1, 1, 1]
    has_both = images.keys() >= {"image_mean", "image_std"}
    return (images["image_mean"], images["image_std"]) if has_both else None


def fold_quick_gelu(tower: Tower, encoder: Any) -> None:
    """If that is the encoder's activation."""
    for mlp in (layer.mlp for layer in encoder.layers):
        if mlp.config.hidden_act == "quick_gelu":
            mlp.activation_fn = quick_gelu.fold_into(mlp.fc1, mlp.fc2)
            tower.mlp_scale = quick_gelu.SLOPE


class TransformersBackbone(Backbone):
    model: Any
    repeated_blocks = r".*\.encoder\.layers\.\d+"
    layer_weights: ClassVar = {
        "query": r"self_attn\.q_proj\.weight",
        "key": r"self_attn\.k_proj\.weight",
        "value": r"self_attn\.v_proj\.weight",
        "attention_output": r"self_attn\.out_proj\.weight",
        "mlp_norm": r"layer_norm2\.weight",
        "mlp_in": r"fc1\.weight",
        "mlp_out": r"fc2\.weight",
    }
    model_class: ClassVar[Any]
    vocabulary_files: ClassVar[tuple[str, ...]]

    @classmethod
    def locate(cls, settings: Settings) -> list[Path]:
        """Publishers and releases of `save_pretrained` differ in which files they write."""
        repository = str(settings.model.architecture)

        def first_present(*choices: Sequence[str]) -> Sequence[str]:
            return first_choice(settings.weights, repository, choices)

        names = [
            *first_present(["model.safetensors"], ["pytorch_model.bin"]),
            "config.json",
            *first_present([_IMAGES_FILE], [_PROCESSOR_FILE]),
            "tokenizer_config.json",
            *first_present(cls.vocabulary_files, [_TOKENIZER_FILE]),
        ]
        return model_files(settings.weights, repository, names)

    def load_pretrained(self, files: Sequence[Path]) -> Any:
        """Set the model and its image preprocessing, and return its tokenizer."""
        weights, config_file, preprocessor_file = files[:3]
        with reading(config_file):
            described = json.loads(config_file.read_bytes())
        config_class = self.model_class.config_class
        if described.get("model_type") != config_class.model_type:
            raise BenchmarkError(f"{config_file} does not describe {self.label}.")
        with uninitialised():
            self.model = self.model_class(config_class.from_dict(described))
        load_exactly(self.model, weights)
        statistics = _image_statistics(preprocessor_file)
        if statistics is None:
            raise BenchmarkError(f"{preprocessor_file} lacks `image_mean`.")
        newer_file = preprocessor_file.with_name(_PROCESSOR_FILE)
        if _image_statistics(newer_file) not in (None, statistics):
            raise BenchmarkError(f"{preprocessor_file} and {newer_file} disagree. Remove one.")
        self.mean, self.std = statistics
        vision = self.model.config.vision_config
        self.image_size = self.settings.model.image_size or vision.image_size
        if self.image_size % vision.patch_size:
            raise BenchmarkError(f"The image size must be a multiple of {vision.patch_size}.")
        with reading(config_file.parent):
            return AutoTokenizer.from_pretrained(config_file.parent, trust_remote_code=False)
