"""Looks for annotation files, and remembers what it missed for the error message."""

from pathlib import Path

_FOLDERS = (".", "annotations", "mdetr_annotations", "OpenSource", "coco", "coco/annotations")


class Search:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._missed: dict[str, None] = {}

    def file(self, *names: str) -> Path | None:
        """The first of these names that exists in any of the usual folders."""
        for name in names:
            for folder in _FOLDERS:
                path = self.root / folder / name
                if path.is_file():
                    return path
        self._missed |= dict.fromkeys(names)
        return None

    def files(self, names: dict[str, list[str]]) -> dict[str, Path]:
        """Those that exist, by the key under which their possible names are given."""
        paths = {key: self.file(*options) for key, options in names.items()}
        return {key: path for key, path in paths.items() if path}

    def describe(self) -> str:
        folders = ", ".join(f"{folder}/" for folder in _FOLDERS[1:])
        return f"Looked in it and in its {folders} for: {', '.join(self._missed)}."
