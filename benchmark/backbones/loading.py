"""A backbone's class, by its name."""

import importlib

from benchmark.backbones.base import Backbone
from benchmark.config.catalog import only_subclass


def backbone_class(name: str) -> type[Backbone]:
    """Only this backbone's library is imported."""
    module = importlib.import_module(f"benchmark.backbones.{name}")
    return only_subclass(module, Backbone, name)
