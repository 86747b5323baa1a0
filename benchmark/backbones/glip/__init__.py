"""GLIP-T(A) in plain PyTorch."""

from benchmark.backbones.glip.adapter import Glip

__all__ = ["Glip"]
