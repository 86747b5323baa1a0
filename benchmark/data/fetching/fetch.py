"""The command: check its arguments, own the folder, and fetch whichever kind of set it names."""

from pathlib import Path
from urllib.parse import urlsplit

from benchmark.data.fetching import coco, rebuild
from benchmark.data.fetching.downloads import Downloads
from benchmark.data.manifest import manifest_file, read_manifest
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import exclusively


def fetch(settings: Settings, for_training: bool, mirror: str | None, check_digests: bool) -> None:
    """A suite's annotations, then only the images that its tasks and caps need."""
    manifest = manifest_file(settings)
    if not manifest and settings.dataset.source not in coco.SOURCES:
        raise BenchmarkError(f"The suite {settings.suite} has nothing to download.")
    if settings.data is None:
        raise BenchmarkError("Say where to put the data, with --data DIR.")
    if mirror and urlsplit(mirror).scheme not in ("http", "https"):
        raise BenchmarkError(f"--mirror must begin with http:// or https://, unlike {mirror!r}.")
    downloads = Downloads(Path(settings.data), mirror, check_digests)
    with exclusively(downloads.folder):
        if manifest:
            rebuild.rebuild(read_manifest(manifest), settings, downloads, for_training)
        else:
            coco.fetch_annotations(settings, downloads)
            coco.fetch_photos(settings, downloads, for_training)
    progress.note(f"{settings.data} is ready for --suite {settings.suite} with these settings.")
