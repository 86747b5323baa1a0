"""GLIP's modules, filled from the released file."""

import re
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertModel

from benchmark.backbones.glip.anchors import STRIDES
from benchmark.backbones.glip.head import Head
from benchmark.backbones.glip.pyramid import CHANNELS, FeaturePyramid
from benchmark.backbones.glip.swin import Swin
from benchmark.backbones.weights import fitting_tensors, read_tensors, uninitialised

_RENAMED = (
    (r"^swin\.features\.0\.0\.", "backbone.body.patch_embed.proj."),
    (r"^swin\.features\.0\.2\.", "backbone.body.patch_embed.norm."),
    *((rf"^swin\.features\.{2 * s + 1}\.", f"backbone.body.layers.{s}.blocks.") for s in range(4)),
    *(
        (rf"^swin\.features\.{2 * s + 2}\.", f"backbone.body.layers.{s}.downsample.")
        for s in range(3)
    ),
    (r"\.mlp\.0\.", ".mlp.fc1."),
    (r"\.mlp\.3\.", ".mlp.fc2."),
    (r"^swin\.norms\.", "backbone.body.norm"),
    (r"^bert\.", "language_backbone.body.model."),
    (r"^pyramid\.", "backbone.fpn."),
    (r"^head\.", "rpn.head."),
    (r"^first_anchors\.", "rpn.anchor_generator.cell_anchors."),
)
# The released file holds a classifier and may hold BERT's pooler. Grounding reads neither.
_NEVER_READ = r"rpn\.head\.cls_logits\..*|language_backbone\.body\.model\.pooler\..*"


class GlipModules(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.swin = Swin()
        self.bert = BertModel(BertConfig(), add_pooling_layer=False)
        self.pyramid = FeaturePyramid()
        self.head = Head(self.bert.config.hidden_size, len(STRIDES))
        self.first_anchors = nn.ParameterList(torch.empty(1, 4) for _ in STRIDES)


def released_name(name: str) -> str:
    for pattern, replacement in _RENAMED:
        name = re.sub(pattern, replacement, name)
    return name


def _is_deformable_kernel(name: str) -> bool:
    return ".DyConv." in name and name.endswith(".conv.weight")


def _released_shape(name: str, ours: Tensor) -> tuple[int, ...]:
    if name.endswith("relative_position_index"):
        return 49, 49
    return (CHANNELS, CHANNELS, 3, 3) if _is_deformable_kernel(name) else tuple(ours.shape)


def load_modules(path: Path) -> GlipModules:
    with uninitialised():
        modules = GlipModules()
    ours = {released_name(name): tensor for name, tensor in modules.state_dict().items()}
    shapes = {name: _released_shape(name, tensor) for name, tensor in ours.items()}
    found = fitting_tensors(read_tensors(path), shapes, path, _NEVER_READ)
    for name, tensor in ours.items():
        # The deformable kernels become matrices over (tap, channel).
        value = found[name].permute(0, 2, 3, 1) if _is_deformable_kernel(name) else found[name]
        tensor.copy_(value.reshape(tensor.shape))
    return modules
