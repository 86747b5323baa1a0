"""Writing a run's folder. One process owns it at a time, and every file is replaced whole."""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import yaml

from benchmark.errors import BenchmarkError, first_few
from benchmark.runs.identity import differences
from benchmark.runs.recall import RecallTables
from benchmark.runs.results import (
    COLUMNS,
    CONFIG,
    PROVENANCE,
    Provenance,
    Results,
    encode_provenance,
    read_provenance,
)
from benchmark.settings import MACHINE_SPECIFIC, Settings
from benchmark.utils.csv_text import csv_text
from benchmark.utils.storage import PARTIAL, exclusively, write_atomically


class RunFolder:
    def __init__(self, path: Path, identity: dict[str, Any], ignored: Collection[str] = ()) -> None:
        """`ignored` are the settings that have no effect on this run."""
        self.path = path
        self.identity = identity
        self.ignored = ignored

    def stored(self) -> Provenance | None:
        """What this same run has written so far. Anything else in the folder is an error."""
        if not (self.path / PROVENANCE).exists():
            names = (entry.name for entry in self.path.iterdir()) if self.path.exists() else ()
            if any(not name.startswith(".") for name in names):
                raise BenchmarkError(f"{self.path} holds other files. Choose another --out.")
            return None
        stored = read_provenance(self.path)
        changes = differences(stored.identity, self.identity, self.ignored)
        if changes:
            raise BenchmarkError(
                f"{self.path} holds a different run: {first_few(changes, 5, '; ')}. "
                "Choose another --out."
            )
        return stored

    @contextmanager
    def locked(self) -> Iterator[None]:
        with exclusively(self.path):
            for partial in self.path.rglob(f".*{PARTIAL}"):
                partial.unlink()
            yield

    def write(self, name: str, content: bytes | io.BytesIO) -> None:
        write_atomically(self.path / name, content)

    def write_provenance(self, provenance: Provenance) -> None:
        self.write(PROVENANCE, encode_provenance(provenance))

    def write_config(self, settings: Settings) -> None:
        plain = msgspec.json.decode(msgspec.json.encode(settings))
        for machine_specific in MACHINE_SPECIFIC:
            del plain[machine_specific]
        self.write(CONFIG, yaml.safe_dump(plain, sort_keys=False, allow_unicode=True).encode())

    def write_csv(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        self.write(name, csv_text(list(COLUMNS[name]), rows).encode())

    def write_tables(self, tables: RecallTables) -> None:
        # The next stage derives these again, so only the last one waits for the disk.
        is_last = tables.stages == len(tables.tasks)
        for name, text in tables.files().items():
            write_atomically(self.path / name, text.encode(), durable=is_last)

    def restore_tables(self) -> None:
        """Derive again those that are lost or cut short. One that the user changed is theirs."""
        for name, text in RecallTables.from_results(Results(self.path)).files().items():
            path = self.path / name
            whole = text.encode()
            present = path.read_bytes() if path.exists() else b""
            if present != whole and whole.startswith(present):
                with self.locked():
                    self.write(name, whole)
