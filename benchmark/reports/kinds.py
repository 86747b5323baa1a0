"""Kinds of expression. Generated ones know theirs; others are sorted by these rules."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from benchmark.runs.results import Query

KINDS = ("position", "colour", "misspelt", "long")

_POSITION = re.compile(
    r"(left|right|top|bottom|upper|lower)(most)?|middle|cent(er|re)|front|back|behind|above|below"
    r"|corner|near(est)?|closest|far(thest)?|furthest|(fore|back)ground"
)
_COLOUR = re.compile(
    r"black|white|gr[ae]y|red|green|blue|yellow|orange|purple|pink|brown|tan|silver"
)
_LONG_WORDS = 8
_COMMON_USES = 10
_LEAST_LETTERS = 4


def _shortened(word: str) -> set[str]:
    """Two words that share one of these are about a letter apart."""
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}


def kinds_of(queries: Sequence[Query]) -> dict[str, NDArray[np.bool_]]:
    """Which queries are of each kind that occurs. Under the rules one can be of several."""
    if queries[0].kind:
        masks = {kind: [query.kind == kind for query in queries] for kind in KINDS}
    elif queries[0].kinds is not None:
        masks = {kind: [kind in (query.kinds or ()) for query in queries] for kind in KINDS}
    else:
        texts = [re.findall(r"[^\W\d_]+", (query.text or "").lower()) for query in queries]
        uses = Counter(word for words in texts for word in words)
        common = {word for word, count in uses.items() if count >= _COMMON_USES}
        near_common = {short for word in common for short in _shortened(word)}
        slips = {
            word
            for word, count in uses.items()
            if count == 1
            and len(word) >= _LEAST_LETTERS
            and not common & {word.removesuffix("s"), f"{word}s"}
            and near_common & _shortened(word)
        }
        masks = {
            "position": [any(map(_POSITION.fullmatch, words)) for words in texts],
            "colour": [any(map(_COLOUR.fullmatch, words)) for words in texts],
            "misspelt": [not slips.isdisjoint(words) for words in texts],
            "long": [len(words) >= _LONG_WORDS for words in texts],
        }
    return {kind: np.array(mask) for kind, mask in masks.items() if any(mask)}
