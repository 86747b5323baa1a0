"""A download that resumes, retries, and never passes off half a file as whole."""

import shutil
import time
import urllib.request
from collections.abc import Callable
from contextlib import nullcontext
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError, URLError

from benchmark.errors import BenchmarkError
from benchmark.utils import progress

PAUSES = (1.0, 2.0, 4.0, 8.0)  # seconds before each further try that follows no progress
_FINAL = {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND, HTTPStatus.GONE}
_TIMEOUT = 60
_LONGEST_WAIT = 900  # seconds; a server that asks for more is tried again by the user
_USER_AGENT = "lpi-benchmark (data fetch)"  # Some hosts refuse the libraries' own.
_BLOCK = 2**16


class DownloadError(BenchmarkError):
    """This address did not deliver, though another may."""


class _NotTheFileError(Exception):
    pass


def require_space(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise BenchmarkError(
            f"{folder} has {free / 1e9:.1f} GB free, and {needed / 1e9:.1f} GB are needed."
        )


def download(url: str, target: Path, is_whole: Callable[[Path], bool], shown: bool = False) -> None:
    """`is_whole` judges what arrived. With `shown`, the transfer gets a progress bar."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{target.name}.part")
    failures = furthest = 0
    while not target.exists():
        try:
            _transfer(url, partial, shown)
            if not is_whole(partial):
                partial.unlink()
                raise _NotTheFileError("what came is not the file")
            partial.replace(target)
            _version_file(partial).unlink(missing_ok=True)
        except (URLError, HTTPException, ConnectionError, TimeoutError, _NotTheFileError) as error:
            reached = partial.stat().st_size if partial.exists() else 0
            if reached > furthest:  # A try that made progress starts the count afresh.
                failures = 0
                furthest = reached
            asked_wait = _retry_after(error)
            is_final = isinstance(error, HTTPError) and error.code in _FINAL
            if failures == len(PAUSES) or is_final or asked_wait > _LONGEST_WAIT:
                raise DownloadError(
                    f"Could not download {url}: {error}. Run the command again to carry on, "
                    f"or fetch the file another way and save it as {target}."
                ) from error
            if asked_wait > PAUSES[failures]:
                progress.note(f"Waiting {asked_wait:.0f} seconds, as the server of {url} asks.")
            time.sleep(max(PAUSES[failures], asked_wait))
            failures += 1


def _retry_after(error: Exception) -> float:
    """The seconds that a busy server asks us to wait. It may give a number or a date."""
    header = error.headers.get("Retry-After", "") if isinstance(error, HTTPError) else ""
    if header.strip().isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date else 0


def _version_file(partial: Path) -> Path:
    """Holds the server's tag of the file that `partial` is the start of."""
    return partial.with_suffix(".version")


def _transfer(url: str, partial: Path, shown: bool) -> None:
    version = _version_file(partial)
    headers = {"User-Agent": _USER_AGENT}
    start = partial.stat().st_size if partial.exists() else 0
    if start:
        headers["Range"] = f"bytes={start}-"
        if version.exists():
            headers["If-Range"] = version.read_text()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, headers=headers), timeout=_TIMEOUT
        )
    except HTTPError as error:
        error.close()
        if start and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # There is nothing after what we have.
        raise
    with response:
        if response.headers.get_content_type() == "text/html":
            raise _NotTheFileError("the server sent a web page")
        resumed = response.status == HTTPStatus.PARTIAL_CONTENT
        remaining = int(response.headers.get("Content-Length", 0))
        require_space(partial.parent, remaining)
        bar = progress.bar(partial.stem, remaining or None) if shown else nullcontext(None)
        with partial.open("ab" if resumed else "wb") as file, bar as advance:
            tag = response.headers.get("ETag") or response.headers.get("Last-Modified")
            if tag:
                version.write_text(tag)
            while block := response.read(_BLOCK):
                remaining -= file.write(block)
                if advance:
                    advance(len(block))
    if remaining > 0:
        raise ConnectionError("the connection dropped")
