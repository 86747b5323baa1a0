"""A report's folder: it holds no stale file of ours, and loses no file of the user's."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchmark.data.annotations import read_json
from benchmark.errors import BenchmarkError, first_few
from benchmark.utils import progress
from benchmark.utils.storage import file_digest, write_atomically

PAGE = "report.html"

_LISTING = ".report-files.json"
_OUR_NAMES = re.compile(r"((tables|figures)/)?[\w+-]+\.\w+")
_PAGE_TITLE = b"<title>Continual vision-language results</title>"

Listing = dict[str, list[str]]  # for each file, the digests that we may have left it with


def write_files(out: Path, files: Mapping[str, bytes]) -> None:
    """Replace the report that is in `out` by these files, given by their relative paths."""
    before = _listing(out)
    present = {name for name in {*before, *files} if (out / name).exists()}
    ours = {name for name in present if file_digest(out / name) in before.get(name, ())}
    theirs = sorted((present - ours) & files.keys())
    if theirs:
        raise BenchmarkError(
            f"The report would overwrite files in {out} that it did not write, or that were "
            f"changed since: {first_few(theirs, 5)}. Move them, or choose another --out."
        )
    after = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
    # If this is interrupted, a file may be the old one or the new one.
    either = {name: before.get(name, []) + after.get(name, []) for name in {*before, *after}}
    write_atomically(out / _LISTING, msgspec.json.encode(either))
    for name, content in files.items():
        write_atomically(out / name, content)
    for name in ours - files.keys():
        (out / name).unlink()
    write_atomically(out / _LISTING, msgspec.json.encode(after))
    kept = sorted(present - ours)
    if kept:
        progress.note(
            f"Kept, as you changed them, though no part of this report: {first_few(kept, 5)}."
        )


def _listing(out: Path) -> Listing:
    if (out / _LISTING).exists():
        listed = read_json(out / _LISTING, Listing)
        return {name: digests for name, digests in listed.items() if _OUR_NAMES.fullmatch(name)}
    # The listing is a hidden file, so a copy may lack it. The page names its sections' files too.
    page = (out / PAGE).read_bytes() if (out / PAGE).exists() else b""
    if _PAGE_TITLE not in page:
        return {}
    sections = tuple(
        f"{name.decode()}-" for name in re.findall(rb'<(?:h2|details|figure) id="([^"]+)"', page)
    )
    written = (out / PAGE).stat().st_mtime
    # A file is named after a section or table, alone or with "-" and more.
    paths = [
        path
        for path in [*out.glob("tables/*"), *out.glob("figures/*")]
        if f"{path.stem}-".startswith(sections) and path.stat().st_mtime <= written + 1
    ]
    if b"runs.csv" in page:
        beside = [path for path in (out / "runs.csv", out / "tables.tex") if path.exists()]
        paths += [path for path in beside if path.stat().st_mtime <= written + 1]
    return {path.relative_to(out).as_posix(): [file_digest(path)] for path in [out / PAGE, *paths]}


def plain_name(name: str) -> str:
    """Safe as part of a file's name."""
    return "".join(c if c.isalnum() or c in "+-_" else "-" for c in name)
