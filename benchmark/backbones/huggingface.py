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
    reading,
    uninitialised,
)
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings

_IMAGES_FILE = "preprocessor_config.json"
_PROCESSOR_FILE = "processor_config.json"
_IMAGE_SECTION = "image_processor"
_TOKENIZER_FILE = "tokenizer.json"


def _image_statistics(path: Path) -> tuple[list[float], list[float]] | None:
    """The mean and deviation that a processor's file gives, if it is about images."""
    with reading(path):
        content = json.loads(path.read_bytes()) if path.exists() else {}
        images = content.get(_IMAGE_SECTION, content)
        if not images.get("do_normalize", True):
            return [0, 0, 0], [1, 1, 1]
        return (images["image_mean"], images["image_std"]) if "image_mean" in images else None


class TransformersBackbone(Backbone):
    model: Any
    attention_weights = r"self_attn\.(q|k|v|out)_proj\.weight"
    model_class: ClassVar[Any]
    vocabulary_files: ClassVar[tuple[str, ...]]

    @classmethod
    def locate(cls, settings: Settings) -> list[Path]:
        repository = str(settings.model.architecture)
        images_file = _IMAGES_FILE
        vocabulary = cls.vocabulary_files
        if settings.weights:  # Today's `save_pretrained` writes other files than the hub holds.
            path = Path(settings.weights)
            folder = path if path.is_dir() else path.parent
            if (folder / _PROCESSOR_FILE).exists() and not (folder / _IMAGES_FILE).exists():
                images_file = _PROCESSOR_FILE
            if (folder / _TOKENIZER_FILE).exists() and not (folder / vocabulary[0]).exists():
                vocabulary = (_TOKENIZER_FILE,)
        names = ["model.safetensors", "config.json", images_file, "tokenizer_config.json"]
        return model_files(settings.weights, repository, [*names, *vocabulary])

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
