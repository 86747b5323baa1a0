"""Kinds of expression. Generated ones know theirs; others are sorted by these rules."""

import re
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray
from spellchecker import SpellChecker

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
_LEAST_LETTERS = 4  # Shorter words that a dictionary lacks are mostly abbreviations, as "tv".
_NEGATION = re.compile(r"\b\w+n ?['\u2019] ?t\b")  # RefCOCOg writes "doesn ' t".


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text.lower())


@cache
def _dictionary() -> SpellChecker:
    return SpellChecker(language="en")


def misspelt_words(text: str) -> set[str]:
    """Those that an English dictionary lacks. Words in other alphabets are not judged."""
    words = _words(_NEGATION.sub(" ", text.lower()))
    judged = [word for word in words if word.isascii() and len(word) >= _LEAST_LETTERS]
    return _dictionary().unknown(judged)


def _kinds_of_text(text: str) -> set[str]:
    words = _words(text)
    applies = {
        "position": any(map(_POSITION.fullmatch, words)),
        "colour": any(map(_COLOUR.fullmatch, words)),
        "misspelt": bool(misspelt_words(text)),
        "long": len(words) >= _LONG_WORDS,
    }
    return {kind for kind, is_true in applies.items() if is_true}


def _kinds_of_query(query: Query) -> Collection[str]:
    if query.kind:  # It was generated.
        return [query.kind]
    if query.kinds is not None:  # It is from a pack, which has no texts.
        return query.kinds
    return _kinds_of_text(query.text or "")


def kinds_of(queries: Sequence[Query]) -> dict[str, NDArray[np.bool_]]:
    """Which queries are of each kind that occurs. Under the rules one can be of several."""
    by_query = [_kinds_of_query(query) for query in queries]
    masks = {kind: np.array([kind in kinds for kinds in by_query]) for kind in KINDS}
    return {kind: mask for kind, mask in masks.items() if mask.any()}
