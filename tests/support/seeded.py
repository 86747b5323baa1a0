"""Weights drawn by name, and saved in the formats of the released files."""

import json
import math
import string
import zlib
from pathlib import Path

import numpy as np
import torch

from benchmark.data.glyphs import OBJECTS

PARITY_DATA = Path(__file__).parents[1] / "parity" / "data"

_BERT_VOCABULARY_SIZE = 30522
_SPLIT_WORDS = {"doughnut": "dough ##nut", "unripened": "un ##rip ##ened"}
_GAINS = {
    "output.dense.weight": 0.25,
    "offset.weight": 2,
    "AttnConv.1.weight": 4,
    "centerness.weight": 4,
    "bbox_pred.weight": 4,
    "dot_product_projection_text.weight": 16,
}


def stream(salt, name):
    return np.random.RandomState(zlib.crc32(f"{salt}:{name}".encode()))


def normal(salt, name, shape, mean=0.0, std=1.0):
    return torch.from_numpy(np.float32(mean + std * stream(salt, name).standard_normal(shape)))


def _glip_tensor(salt, name, shape):
    if name.endswith("relative_position_index"):
        cells = torch.cartesian_prod(torch.arange(7), torch.arange(7))
        rows, columns = (cells[:, None] - cells + 6).unbind(-1)
        return 13 * rows + columns
    if "cell_anchors" in name:
        stride = 8 << int(name[-1])
        return (stride - 1) / 2 + (8 * stride - 1) / 2 * torch.tensor([[-1.0, -1, 1, 1]])
    if name in ("rpn.head.bias0", "rpn.head.log_scale"):
        return normal(salt, name, shape, -0.5, 0.1)
    if name.endswith(("bias_lang", "relative_position_bias_table")):
        return normal(salt, name, shape, 0, 0.5)
    if name.endswith(".bias"):
        return normal(salt, name, shape, 0, 0.05)
    if len(shape) == 1:
        return normal(salt, name, shape, 1, 0.1)
    gain = next((gain for ending, gain in _GAINS.items() if name.endswith(ending)), 1)
    return normal(salt, name, shape, 0, gain / math.sqrt(math.prod(shape[1:])))


def save_glip(path, salt="A"):
    keys = json.loads((PARITY_DATA / "checkpoint_keys.json").read_bytes())["keys"]
    tensors = {f"module.{n}": _glip_tensor(salt, n, entry["shape"]) for n, entry in keys.items()}
    torch.save({"model": tensors, "iteration": 0}, path)
    return path


def save_vocabulary(folder):
    """Stands in for BERT's vocabulary. It knows the parity case's words, and spells out others."""
    pieces = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]"}
    for sample in json.loads((PARITY_DATA / "case_a" / "case.json").read_bytes())["samples"]:
        words = [_SPLIT_WORDS.get(word, word) for word in sample["caption"].split()]
        pieces |= dict(zip(sample["input_ids"][1:-1], " ".join(words).split(), strict=True))
    letters = string.ascii_lowercase + string.digits + string.punctuation
    names = {word for group in OBJECTS.values() for name in group for word in name.split()}
    others = {*letters, *(f"##{letter}" for letter in letters), *names} - {*pieces.values()}
    pieces |= dict(enumerate(sorted(others), start=200))
    lines = (pieces.get(number, f"[unused{number}]") for number in range(_BERT_VOCABULARY_SIZE))
    (folder / "vocab.txt").write_text("\n".join(lines))
    return folder


def save_clip(path, name):
    import open_clip
    from safetensors.torch import save_file

    torch.manual_seed(0)
    model = open_clip.CLIP(**open_clip.get_model_config(name))
    for parameter in model.parameters():
        if parameter.ndim == 1:  # Zero biases and unit gains would hide mistakes.
            parameter.data += 0.05 * torch.randn_like(parameter)
    save_file(model.state_dict(), path)
    return path


if __name__ == "__main__":
    import sys

    kind, target = sys.argv[1:]
    print(save_glip(target) if kind == "glip" else save_clip(target, "ViT-B-16-quickgelu"))
