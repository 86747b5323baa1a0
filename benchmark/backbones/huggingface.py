"""What the transformers-based adapters share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from transformers import AutoTokenizer

from benchmark.backbones.base import Backbone
from benchmark.backbones.weights import (
    load_exactly,
    model_files,
    read_tensors,
    reading,
    uninitialised,
)
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings

_FILES = ("model.safetensors", "config.json", "preprocessor_config.json", "tokenizer_config.json")


class TransformersBackbone(Backbone):
    model: Any
    attention_weights = r"self_attn\.(q|k|v|out)_proj\.weight"
    model_class: ClassVar[Any]
    vocabulary_files: ClassVar[tuple[str, ...]]

    @classmethod
    def locate(cls, settings: Settings) -> list[Path]:
        repository = str(settings.model.architecture)
        return model_files(settings.weights, repository, _FILES + cls.vocabulary_files)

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
        load_exactly(self.model, read_tensors(weights, "state_dict"), weights)
        with reading(preprocessor_file):
            images = json.loads(preprocessor_file.read_bytes())
            self.mean, self.std = images["image_mean"], images["image_std"]
        vision = self.model.config.vision_config
        self.image_size = self.settings.model.image_size or vision.image_size
        if self.image_size % vision.patch_size:
            raise BenchmarkError(f"The image size must be a multiple of {vision.patch_size}.")
        with reading(config_file.parent):
            return AutoTokenizer.from_pretrained(config_file.parent, trust_remote_code=False)
