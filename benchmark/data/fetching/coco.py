"""The full COCO and RefCOCO sets, as their publishers lay them out."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from benchmark.data.fetching.downloads import COCO, Archive, Downloads, set_aside
from benchmark.data.fetching.transfer import DownloadError, require_space
from benchmark.data.index import read_index
from benchmark.data.loading import photo_paths
from benchmark.data.photo_folders import official_name
from benchmark.data.photos import check_photos, is_readable
from benchmark.data.readers import find_layouts
from benchmark.data.selection import select
from benchmark.errors import BenchmarkError
from benchmark.settings import Settings
from benchmark.utils import progress
from benchmark.utils.storage import Cache

MOST_SINGLE_PHOTOS = 25_000  # of one folder; beyond this its archive is the better way
_PHOTO_NAME = re.compile(r"((?:train|val)201[47])/\w+\.jpg")
_PHOTO_BYTES = 170_000

_KARPATHY = Archive(
    "https://cs.stanford.edu/people/karpathy/deepimagesent/caption_datasets.zip",
    "sha256:4cfd70132527b80933105e5829dc9034eaab9573482e2e680abbab6130244817",
)
_INSTANCES = Archive(
    f"{COCO}/annotations/annotations_trainval2014.zip",
    "sha256:031296bbc80c45a1d1f76bf9a90ead27e94e99ec629208449507a4917a3bf009",
)
_MDETR = Archive(
    "https://zenodo.org/records/4729015/files/mdetr_annotations.tar.gz",
    mirror_path="/record/4729015/files/mdetr_annotations.tar.gz",
)
_MDETR_SPLITS = {
    "refcoco": ("train", "val", "testA", "testB"),
    "refcoco+": ("train", "val", "testA", "testB"),
    "refcocog": ("train", "val", "test"),
}
_UNC_ADDRESS = (
    "https://web.archive.org/web/{}/https://bvisionweb1.cs.unc.edu/licheng/referit/data/{}.zip"
)
_UNC = {
    "refcoco": Archive(
        _UNC_ADDRESS.format(20220413011718, "refcoco"),
        "sha256:7f924bb7ed8dc4568058e4ff626281918d56e5206f4c868c5a80f088f38c8bf0",
    ),
    "refcoco+": Archive(
        _UNC_ADDRESS.format(20220413011656, "refcoco+"),
        "sha256:5f1238112d63199e68da54a28f201471909b21ded7ed79a57d51b4c1443c6b45",
    ),
    "refcocog": Archive(
        _UNC_ADDRESS.format(20220413012904, "refcocog"),
        "sha256:3d1f7e5b2ff2205940bf59de55f861f5f2cc1403fb980669933a7f9af1aa8211",
    ),
}
_PHOTO_ARCHIVES = {
    "train2014": Archive(
        f"{COCO}/zips/train2014.zip",
        "sha256:ede4087e640bddba550e090eae701092534b554b42b05ac33f0300b984b31775",
        13_510_573_713,
    ),
    "val2014": Archive(
        f"{COCO}/zips/val2014.zip",
        "sha256:fe9be816052049c34717e077d9e34aa60814a55679f804cd043e3cbee3b9fde0",
        6_645_013_297,
    ),
    "train2017": Archive(
        f"{COCO}/zips/train2017.zip",
        "sha256:69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929",
        19_336_861_798,
    ),
    "val2017": Archive(
        f"{COCO}/zips/val2017.zip",
        "sha256:4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
        815_585_330,
    ),
}
SOURCES = ("coco", "karpathy", *_MDETR_SPLITS)


def fetch_annotations(settings: Settings, downloads: Downloads) -> None:
    source = settings.dataset.source
    if source in _MDETR_SPLITS:
        if not _has_annotations(settings, downloads, [_MDETR, _UNC[source]]):
            _fetch_expressions(source, downloads)
        return
    members = {_KARPATHY: ["dataset_coco.json"]}
    if source == "coco":
        members[_INSTANCES] = ["instances_train2014.json", "instances_val2014.json"]
    if not _has_annotations(settings, downloads, list(members)):
        _unpack_missing(members, downloads.root / "annotations", downloads)


def _has_annotations(settings: Settings, downloads: Downloads, archives: list[Archive]) -> bool:
    """An archive that is still here may be only partly unpacked."""
    try:
        find_layouts(settings, downloads.root)
    except BenchmarkError:
        progress.note("Fetching annotations.")
        return False
    return not any(downloads.path(archive).exists() for archive in archives)


def _unpack_missing(
    members: dict[Archive, list[str]], folder: Path, downloads: Downloads, also: Sequence[str] = ()
) -> None:
    """`also` names members that are taken along if an archive has them."""
    targets = {
        archive: {name: folder / name for name in (*names, *also)}
        for archive, names in members.items()
        if not all((folder / name).exists() for name in names)
    }
    downloads.unpack(targets, optional=also)


def _fetch_expressions(source: str, downloads: Downloads) -> None:
    """MDETR's files, or else UNC's. MDETR's one large archive serves all three suites."""
    if not downloads.path(_UNC[source]).exists():
        files = {
            name: [f"finetune_{name}_{split}.json" for split in splits]
            for name, splits in _MDETR_SPLITS.items()
        }
        wanted = {_MDETR: files.pop(source)}
        others = [file for names in files.values() for file in names]
        try:
            _unpack_missing(wanted, downloads.root / "mdetr_annotations", downloads, others)
            return
        except DownloadError as error:
            progress.note(f"{error}\nTrying UNC's files, which have no annotated spans.")
    fetch_unc(source, downloads.root, downloads)


def fetch_unc(source: str, root: Path, downloads: Downloads) -> tuple[Path, Path]:
    """UNC's references and instances of one set, in a folder of its name."""
    folder = root / source
    references = folder / ("refs(umd).p" if source == "refcocog" else "refs(unc).p")
    instances = folder / "instances.json"
    _unpack_missing({_UNC[source]: [references.name, instances.name]}, folder, downloads)
    return references, instances


def fetch_photos(settings: Settings, downloads: Downloads, for_training: bool) -> None:
    cache = Cache(settings.cache)
    index = read_index(settings, cache)
    paths = photo_paths(index, select(index.annotations.records, settings, for_training))
    checked = check_photos(set(paths.values()), index.root, cache)
    missing_by_folder = defaultdict(list)
    for key, path in paths.items():
        fault = checked[path]
        if not isinstance(fault, Exception):
            continue
        name = official_name(index.annotations.photos[key].name)
        official = _PHOTO_NAME.fullmatch(name)
        if not official:
            raise BenchmarkError(f"{path} cannot be read, and is none of COCO's photos.")
        if Path(path).exists():
            set_aside(Path(path), str(fault))
        missing_by_folder[official[1]].append(name)
    count = sum(map(len, missing_by_folder.values()))
    progress.note(f"Fetching {count:,} of the {len(paths):,} photos that are needed.")

    # The largest archive comes first, while there is most room for it beside its photos.
    folders = sorted(missing_by_folder, key=lambda folder: -_PHOTO_ARCHIVES[folder].size)
    require_space(
        downloads.root, _peak_bytes({f: missing_by_folder[f] for f in folders}, downloads)
    )
    for folder in folders:
        names = missing_by_folder[folder]
        archive = _PHOTO_ARCHIVES[folder]
        if len(names) > MOST_SINGLE_PHOTOS or downloads.path(archive).exists():
            downloads.unpack({archive: {Path(name).name: downloads.root / name for name in names}})
        else:
            targets = {f"{COCO}/{name}": downloads.root / name for name in names}
            downloads.files(folder, targets, is_readable)


def _peak_bytes(missing_by_folder: dict[str, list[str]], downloads: Downloads) -> int:
    """The most that is on disk at once: the photos so far, and the archive being unpacked."""
    photo_bytes = peak = 0
    for folder, names in missing_by_folder.items():
        archive = _PHOTO_ARCHIVES[folder]
        is_downloaded = len(names) > MOST_SINGLE_PHOTOS and not downloads.path(archive).exists()
        photo_bytes += len(names) * _PHOTO_BYTES
        peak = max(peak, photo_bytes + (archive.size if is_downloaded else 0))
    return peak
