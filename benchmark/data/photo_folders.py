"""Where a COCO photo lies. Its id is the same in the 2014 and 2017 folders."""

import os
import re
from pathlib import Path

_COCO_NAME = re.compile(r"(?:^|[/_])(\d{12})\.jpg$")
_ID_AND_SUFFIX = slice(-16, None)  # of a file name, as in "000000397133.jpg"
_PARENTS = (".", "images", "coco", "coco/images", "images/mscoco/images")
_FOLDERS = ("train2014", "val2014", "train2017", "val2017")


def coco_id(name: str) -> int | None:
    found = _COCO_NAME.search(name)
    return int(found[1]) if found else None


def official_name(name: str) -> str:
    """The path below COCO's own root, for files that name a 2014 photo without its folder."""
    found = re.fullmatch(r"COCO_(\w+2014)_\d{12}\.jpg", name)
    return f"{found[1]}/{name}" if found else name


class PhotoFolders:
    """Lists each usual folder once, instead of asking the file system about every photo."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._by_name: dict[str, str] = {}
        for parent in reversed(_PARENTS):
            for folder in _FOLDERS:
                path = root / parent / folder
                if path.is_dir():
                    self._by_name |= {f"{folder}/{n}": f"{path}/{n}" for n in os.listdir(path)}
        self._by_ending = {name[_ID_AND_SUFFIX]: path for name, path in self._by_name.items()}

    def path(self, name: str) -> str:
        """The file of that name, else the same photo of the other year, else where it belongs."""
        name = official_name(name)
        found = self._by_name.get(name)
        if found:
            return found
        literal = self.root / name
        if coco_id(name) is not None and not literal.exists():
            return self._by_ending.get(name[_ID_AND_SUFFIX], str(literal))
        return str(literal)
