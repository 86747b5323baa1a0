"""A benchmark for continual vision-language learning. docs/architecture.md is its map."""

__version__ = "0.1.0"
