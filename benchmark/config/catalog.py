"""What can be named on the command line. Listing it imports no model code."""

import ast
from pathlib import Path

import benchmark
from benchmark.config.yaml_files import plain_key
from benchmark.errors import unknown_name

PACKAGE = Path(benchmark.__file__).parent
METHODS = PACKAGE.parent / "methods"
PAPER = PACKAGE / "paper.yaml"
MODEL_LIBRARIES = ("torch", "torchvision", "transformers", "open_clip_torch", "pillow", "numpy")

# For each kind of name: the folder in which every such file is an entry.
_FOLDERS = {
    "suite": (PACKAGE / "suites", "*.yaml"),
    "method": (METHODS, "[!_.]*.py"),
    "backbone": (PACKAGE / "backbones", "*.yaml"),
    "recipe": (PACKAGE / "recipes", "*.yaml"),
    "router": (PACKAGE / "routing", "[!_.]*.py"),
}
KINDS = tuple(_FOLDERS)
_ROUTER_INTERFACE = PACKAGE / "routing" / "base.py"


def entries(kind: str) -> dict[str, Path]:
    """The file of each method, router, suite, backbone or recipe, by name."""
    folder, pattern = _FOLDERS[kind]
    paths = sorted(folder.glob(pattern), key=lambda path: path.stem)
    return {path.stem: path for path in paths if path != _ROUTER_INTERFACE}


def find(kind: str, name: str) -> Path:
    """A name may be typed in any letter case, and with `-` for `_`."""
    known = entries(kind)
    for candidate, path in known.items():
        if plain_key(candidate) == plain_key(name):
            return path
    raise unknown_name(kind, name, known)


def summary(path: Path) -> str:
    """The first line of a module's docstring or of a YAML file's opening comment."""
    source = path.read_text(encoding="utf-8-sig")
    if path.suffix == ".py":
        text = ast.get_docstring(ast.parse(source)) or ""
    else:
        text = source.lstrip("# ")
    return text.partition("\n")[0]
