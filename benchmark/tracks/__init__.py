"""Each track's training loss and evaluation."""

from benchmark.tracks.base import Track
from benchmark.tracks.grounding import Grounding
from benchmark.tracks.retrieval import Retrieval

TRACKS: dict[str, type[Track]] = {"grounding": Grounding, "retrieval": Retrieval}
