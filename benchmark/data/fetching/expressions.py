"""The three RefCOCO sets, as `refcoco-small` draws on them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from PIL import Image

from benchmark.data.examples import Box
from benchmark.data.fetching import coco
from benchmark.data.fetching.downloads import COCO
from benchmark.data.fetching.publisher import Description, Publisher
from benchmark.data.manifest import BOX_DECIMALS
from benchmark.data.photos import open_image
from benchmark.data.readers import unc

Expressions = dict[tuple[str, Box], list[str]]  # by the photo's name and the object's box

_SIDE = 256  # Every photo is squashed to a square, and its boxes follow.
_SETS = ("refcoco", "refcoco+", "refcocog")
# The benchmark took an object's expressions from one of these groups. The manifest does not say
# which, so each group gives a candidate, and the object's digest picks the right one.
_GROUPS_OF_SETS = (("refcoco", "refcoco+"), ("refcocog",), _SETS)


class RefCoco(Publisher):
    terms = (
        "RefCOCO and RefCOCO+ (Yu et al., 2016) and RefCOCOg (Mao et al., 2016), on COCO "
        "train2014. The boxes are the COCO Consortium's, under CC BY 4.0. "
        "Each photo keeps its Flickr licence, and many are non-commercial."
    )
    images = f"{COCO}/train2014"

    def candidates(self, names: Sequence[str]) -> dict[str, list[Description]]:
        by_set = {source: self._expressions(source, set(names)) for source in _SETS}
        candidates: dict[str, list[Description]] = {name: [] for name in names}
        for group in _GROUPS_OF_SETS:
            pooled: Expressions = defaultdict(list)
            for source in group:
                for target, texts in by_set[source].items():
                    pooled[target] += texts
            for (name, box), texts in pooled.items():
                candidates[name].append(Description(texts, box))
        return candidates

    def draw(self, original: Path) -> Image.Image:
        return open_image(str(original)).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)

    def _expressions(self, source: str, names: set[str]) -> Expressions:
        """From UNC's files, since their digests are known and that of MDETR's archive is not."""
        references, instances = coco.fetch_unc(source, self.folder, self.downloads)
        annotations = unc.read(references, instances)
        expressions = defaultdict(list)
        for record in annotations.records:
            photo = annotations.photos[record.photo]
            name = PurePosixPath(photo.name).stem
            if name in names and record.box and photo.size:
                expressions[name, _squashed(record.box, photo.size)].append(record.words)
        return expressions


def _squashed(box: Box, size: tuple[int, int]) -> Box:
    x, y, width, height = box
    x_scale = _SIDE / size[0]
    y_scale = _SIDE / size[1]
    return (
        round(x * x_scale, BOX_DECIMALS),
        round(y * y_scale, BOX_DECIMALS),
        round(width * x_scale, BOX_DECIMALS),
        round(height * y_scale, BOX_DECIMALS),
    )
