"""Reading the YAML that users write. Every scalar stays a string until its setting gives a type."""

import io
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

from benchmark.errors import BenchmarkError
from benchmark.utils.storage import read_text

MOST_BYTES = 2**20
MOST_NESTING = 16


class _Loader(yaml.BaseLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or plain_key(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, "a key is repeated", key.start_mark)
            seen.add(plain_key(key.value))
        return super().construct_mapping(node, deep)


def plain_key(key: str) -> str:
    """What all spellings of a name share, such as `Batch-Size` and `batch_size`."""
    return key.strip().lower().replace("-", "_")


@lru_cache(maxsize=64)
def parse(text: str, where: str) -> Any:
    """The result is shared, since a grid reads the same files for every run. Do not change it."""
    try:
        depth = 0
        for event in yaml.parse(text, _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_NESTING:
                raise BenchmarkError(f"{where} is nested more than {MOST_NESTING} levels deep.")
        stream = io.StringIO(text)
        stream.name = where
        return yaml.load(stream, _Loader)
    except yaml.YAMLError as error:
        raise BenchmarkError(f"{where} is not valid YAML: {error}") from error


def read(path: Path) -> dict[str, Any]:
    content = parse(read_text(path, MOST_BYTES), str(path))
    if not isinstance(content or {}, dict):
        raise BenchmarkError(f"{path} must hold lines of the form `name: value`.")
    return content or {}
