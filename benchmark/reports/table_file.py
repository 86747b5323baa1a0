"""The YAML file in which a user picks a table's rows and columns."""

from pathlib import Path
from typing import Any, NamedTuple

from benchmark.config import schema, yaml_files
from benchmark.config.yaml_files import plain_key
from benchmark.errors import BenchmarkError, unknown_name
from benchmark.reports.columns import COSTS, RUN_COUNT, SCORES

_KEYS = ("caption", "label", "suite", "rows", "columns")


class RowChoice(NamedTuple):
    method: str
    name: str | None
    group: str
    settings: dict[str, Any]  # as typed, by dotted name. They pick one of the method's variants.


class TableFile(NamedTuple):
    where: str
    name: str
    caption: str | None = None
    label: str | None = None
    suite: str | None = None
    rows: list[RowChoice] | None = None
    columns: dict[str, str | None] | None = None  # each with the user's heading, if any


def read_table_file(path: Path) -> TableFile:
    content = {plain_key(key): value for key, value in yaml_files.read(path).items()}
    try:
        for key in content.keys() - set(_KEYS):
            raise unknown_name("key", key, _KEYS)
        texts = {key: _text(content[key], key) for key in _KEYS[:3] if key in content}
        rows = _rows(content["rows"], "") if "rows" in content else None
        columns = _columns(content["columns"]) if "columns" in content else None
    except BenchmarkError as error:
        raise BenchmarkError(f"{path}: {error}") from error
    return TableFile(str(path), path.stem, **texts, rows=rows, columns=columns)


def _text(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise BenchmarkError(f"`{what}` must be a text. Put it in quotes.")
    return value


def _listed(value: Any, what: str) -> list[Any]:
    entries = schema.parse_list(value, what) if isinstance(value, str) else value
    if not (isinstance(entries, list) and entries):
        raise BenchmarkError(f"`{what}` must be a list with at least one entry.")
    return entries


def _rows(listed: Any, group: str) -> list[RowChoice]:
    if isinstance(listed, dict) and not group:
        return [row for heading, own in listed.items() for row in _rows(own, heading)]
    rows = []
    for entry in _listed(listed, "rows"):
        given = _dotted(entry if isinstance(entry, dict) else {"method": entry})
        if "method" not in given:
            raise BenchmarkError("each row needs a `method`.")
        name = _text(given.pop("name"), "name") if "name" in given else None
        rows.append(RowChoice(_text(given.pop("method"), "method"), name, group, given))
    return rows


def _dotted(entry: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in entry.items():
        leaves = (
            {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        )
        flat |= {plain_key(name): leaf for name, leaf in leaves.items()}
    return flat


def _columns(listed: Any) -> dict[str, str | None]:
    known = SCORES | COSTS | RUN_COUNT
    columns: dict[str, str | None] = {}
    for entry in [listed] if isinstance(listed, dict) else _listed(listed, "columns"):
        headings = entry if isinstance(entry, dict) else {_text(entry, "columns"): None}
        for typed, heading in headings.items():
            name = plain_key(typed).replace(" ", "_")
            if name not in known:
                raise unknown_name("column", typed, known)
            columns[name] = _text(heading, typed) if heading else None
    return columns
