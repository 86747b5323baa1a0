"""Each method's family, and the colour and marker that it has in every report."""

from pathlib import Path
from typing import Any

from benchmark.config import yaml_files
from benchmark.utils.storage import derived_seed

_FAMILIES: dict[str, list[str]] = yaml_files.read(Path(__file__).with_suffix(".yaml"))
*_, CONTROLS = _FAMILIES
OTHERS = "Other methods"
_ORDER = [*list(_FAMILIES)[:-1], OTHERS, CONTROLS]

# A family shares a marker's shape. Within it the colours differ, and so do the markers' fills and
# the dashes, so that a figure still reads in grey.
_COLOURS = ("#000000", "#E69F00", "#009E73", "#CC79A7", "#0072B2", "#D55E00", "#56B4E9", "#999933")
_MARKERS = ("x", "s", "D", "o", "v")
_FILLS = ("full", "none", "left", "bottom", "right", "top")
_DASHES = ("--", "-.", ":", (0, (3, 4)), (0, (3, 1, 1, 1, 1, 1)), "-", (0, (1, 3)))
_OTHER_COLOURS = ("#882255", "#332288", "#44AA99", "#AA4499", "#117733", "#CC3311", "#777777")
_OTHER_MARKERS = "*P^<>hXp"


def family_of(method: str) -> str:
    return next((name for name, members in _FAMILIES.items() if method in members), OTHERS)


def position(family: str, method: str) -> tuple[int, int, str]:
    """For sorting. Methods that a family does not list follow its own, by name."""
    members = _FAMILIES.get(family, [])
    within = members.index(method) if method in members else len(members)
    return _ORDER.index(family), within, method


def style(method: str, with_lines: bool = True) -> dict[str, Any]:
    """For matplotlib. That of an outside method follows from its name."""
    lot = derived_seed(method)
    colour = _OTHER_COLOURS[lot % len(_OTHER_COLOURS)]
    marker = _OTHER_MARKERS[lot % len(_OTHER_MARKERS)]
    fill = "full"
    dashes: Any = "-"
    for number, members in enumerate(_FAMILIES.values()):
        if method in members:
            place = members.index(method)
            colour = _COLOURS[(number + place) % len(_COLOURS)]
            marker = _MARKERS[number]
            fill = _FILLS[place % len(_FILLS)]
            dashes = _DASHES[place % len(_DASHES)]
    line = dashes if with_lines else "none"
    return {"color": colour, "marker": marker, "fillstyle": fill, "linestyle": line}
