"""The captioned sets that `domains` and `coco-small` are drawn from."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from msgspec import Struct
from PIL import Image

from benchmark.data.annotations import read_json
from benchmark.data.fetching import drawing
from benchmark.data.fetching.downloads import COCO, Archive
from benchmark.data.fetching.publisher import Description, Publisher, is_not_empty

Texts = dict[str, list[str]]  # by an image's name at its publisher

_GITHUB = "https://raw.githubusercontent.com"
_MOST_TEXTS = 5


class CaptionPublisher(Publisher):
    """One whose texts describe whole images. An image keeps its first five."""

    @abstractmethod
    def texts(self, names: Sequence[str]) -> Texts:
        """At least these images' texts, each in the publisher's order."""

    def candidates(self, names: Sequence[str]) -> dict[str, list[Description]]:
        published = self.texts(names)
        candidates = {}
        for name in names:
            texts = [text for text in published.get(name, []) if text.strip()]
            candidates[name] = [Description(texts[:_MOST_TEXTS])]
        return candidates

    def _file(self, url: str) -> Path:
        path = self.folder / url.rpartition("/")[2]
        self.downloads.files("Fetching texts", {url: path}, is_not_empty)
        return path


class _Sentence(Struct):
    raw: str


class _AerialImage(Struct):
    filename: str
    sentences: list[_Sentence]


class _AerialCaptions(Struct):
    images: list[_AerialImage]


class Aerial(CaptionPublisher):
    terms = (
        "UC Merced Land Use (Yang and Newsam, 2010): public-domain imagery, offered for research. "
        "Captions by Qu et al. (2016), for which no licence is known."
    )
    suffix = ".tif"
    images = Archive(
        "https://huggingface.co/datasets/torchgeo/ucmerced/resolve/"
        "7c5ef3454d9b1cccfa7ccde0c01fc8f00a45909a/UCMerced_LandUse.zip",
        "sha256:06c539ef28703a58fb07bd2837991ac7c48b813b00bb12ac197efd813a18daeb",
    )
    _CLASSES = (
        "agricultural", "airplane", "baseballdiamond", "beach", "buildings", "chaparral",
        "denseresidential", "forest", "freeway", "golfcourse", "harbor", "intersection",
        "mediumresidential", "mobilehomepark", "overpass", "parkinglot", "river", "runway",
        "sparseresidential", "storagetanks", "tenniscourt",
    )  # fmt: skip

    def texts(self, names: Sequence[str]) -> Texts:
        path = self._file(
            f"{_GITHUB}/hiteshK03/"
            "Remote-sensing-image-captioning-with-transformer-and-multilabel-classification/"
            "c7ee7403e7092269b546b692ed494fcfffd887ce/data/dataset.json"
        )
        # The captions' file numbers the images from 1 in sorted order, a hundred to a class.
        in_order = [f"{kind}/{kind}{number:02}" for kind in self._CLASSES for number in range(100)]
        name_of = {f"{number}.tif": name for number, name in enumerate(in_order, 1)}
        return {
            name_of[image.filename]: [sentence.raw for sentence in image.sentences]
            for image in read_json(path, _AerialCaptions).images
            if image.filename in name_of
        }


class Birds(CaptionPublisher):
    terms = (
        "CUB-200-2011 (Wah et al., 2011), with captions by Reed et al. (2016): "
        "for non-commercial research."
    )
    images = Archive(
        "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
        "md5:97eceeb196236b17998738112f37df78",
    )

    def texts(self, names: Sequence[str]) -> Texts:
        folder = (
            f"{_GITHUB}/AloneTogetherY/text-to-image-synthesis/"
            "9a1f980f1d12c155a651df15f635e764c3ea910c/captions/text_c10"
        )
        paths = {name: self.folder / f"{name}.txt" for name in names}
        targets = {f"{folder}/{quote(name)}.txt": path for name, path in paths.items()}
        self.downloads.files("Fetching texts", targets, is_not_empty)
        return {
            name: path.read_text(encoding="utf-8", errors="replace").splitlines()
            for name, path in paths.items()
        }


class _Texture(Struct):
    image_name: str
    descriptions: list[str]


class Textures(CaptionPublisher):
    terms = (
        "Describable Textures (Cimpoi et al., 2014): for research. "
        "Descriptions by Wu et al. (2020), which have no licence."
    )
    images = Archive(
        "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz",
        "md5:fff73e5086ae6bdbea199a49dfb8a4c1",
    )

    def texts(self, names: Sequence[str]) -> Texts:
        path = self._file(
            f"{_GITHUB}/ChenyunWu/DescribingTextures/"
            "88a03ae5ccdb29dbe4906aed271462e43e215146/data_api/data/image_descriptions.json"
        )
        textures = read_json(path, list[_Texture])
        return {t.image_name.removesuffix(".jpg"): t.descriptions for t in textures}


class _TangramAnnotation(Struct):
    whole: str


class Tangrams(CaptionPublisher):
    terms = (
        "KiloGram (Ji et al., 2022): the texts are under the MIT licence, "
        "and the images are for education and research."
    )
    suffix = ".svg"
    images = (
        f"{_GITHUB}/lil-lab/kilogram/f2cd80201eedc5f4882bd88ba32de39195d9e9f3/dataset/tangrams-svg"
    )

    def texts(self, names: Sequence[str]) -> Texts:
        path = self._file(
            f"{_GITHUB}/lil-lab/kilogram/29302bbc96078de6a6018228980056f7cebba8c9/data/full.json"
        )
        tangrams = read_json(path, dict[str, list[_TangramAnnotation]])
        return {name: [entry.whole for entry in entries] for name, entries in tangrams.items()}

    def draw(self, original: Path) -> Image.Image:
        return drawing.draw_tangram(original)


class _Emoji(Struct):
    hexcode: str
    annotation: str
    tags: str


class Emoji(CaptionPublisher):
    terms = "OpenMoji 17.0.0: CC BY-SA 4.0. Its names and tags are from the Unicode CLDR."
    suffix = ".svg"
    images = Archive(
        "https://github.com/hfg-gmuend/openmoji/releases/download/17.0.0/openmoji-svg-color.zip",
        "sha256:59b0cd9f6fe033818fc02585cea42bea9fba5d68a4d3a3639bfe5d5cc3805689",
    )

    def texts(self, names: Sequence[str]) -> Texts:
        path = self._file(f"{_GITHUB}/hfg-gmuend/openmoji/17.0.0/data/openmoji.json")
        return {e.hexcode: [e.annotation, e.tags] for e in read_json(path, list[_Emoji])}

    def draw(self, original: Path) -> Image.Image:
        return drawing.draw_emoji(original)


class _Caption(Struct):
    image_id: int
    caption: str


class _CocoCaptions(Struct):
    annotations: list[_Caption]


class Coco(CaptionPublisher):
    terms = (
        "COCO val2017: the captions are the COCO Consortium's, under CC BY 4.0. "
        "Each photo keeps its Flickr licence, and many are non-commercial."
    )
    images = f"{COCO}/val2017"

    def texts(self, names: Sequence[str]) -> Texts:
        path = self.folder / "captions_val2017.json"
        if not path.exists():
            archive = Archive(f"{COCO}/annotations/annotations_trainval2017.zip")
            self.downloads.unpack({archive: {path.name: path}})
        texts = defaultdict(list)
        for entry in read_json(path, _CocoCaptions).annotations:
            texts[f"{entry.image_id:012}"].append(entry.caption)
        return texts
