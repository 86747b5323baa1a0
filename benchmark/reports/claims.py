"""The five claims of the paper's supplement, judged on the runs at hand."""

from collections.abc import Callable

from benchmark.config import catalog, yaml_files
from benchmark.reports.comparisons import Comparison, Variant
from benchmark.reports.contrasts import Contrasts
from benchmark.reports.formatting import Table

# The methods that the claims are about, by their part in them.
ROLES: dict[str, str] = yaml_files.read(catalog.PAPER)["roles"]

Signs = list[int]  # for each part of a claim: 1 as claimed, -1 the opposite, 0 unclear

_PEAK_DEPTH = 4
_SIMPLE_TASKS = ("food", "person")


class _Untested(Exception):
    """The runs or queries that a claim is about are not at hand."""


def _on_most_tasks(by_task: Signs) -> int:
    """1 for clear wins on more than half the tasks, and -1 if clear losses rule that out."""
    half = len(by_task) / 2
    if by_task.count(1) > half:
        return 1
    if by_task.count(-1) >= half:
        return -1
    return 0


class _Judge:
    """A method for each claim, which gives the signs of its parts."""

    def __init__(self, comparison: Comparison, contrasts: Contrasts) -> None:
        self.comparison = comparison
        self.contrasts = contrasts
        self.depths = comparison.along(ROLES["proposed"], "prompts.depth")

    def _role(self, role: str) -> Variant:
        variant = self.comparison.main_variant(ROLES[role])
        if variant is None or variant.privilege:
            raise _Untested
        return variant

    def _deeper(self, depth: int, than: int, k: int = 1, metric: str = "final") -> int:
        if not self.depths.keys() >= {depth, than}:
            raise _Untested
        return self.contrasts.difference(self.depths[depth], self.depths[than], k, metric).sign

    def recall_with_depth(self) -> Signs:
        rising = [self._deeper(12, 2, k) for k in (5, 10)]
        return rising + [self._deeper(_PEAK_DEPTH, d) for d in self.depths if d != _PEAK_DEPTH]

    def forgetting_with_depth(self) -> Signs:
        return [self._deeper(high, low, 1, "forgetting") for high, low in ((2, 6), (9, 6), (9, 12))]

    def weak_kinds(self) -> Signs:
        masks = [self.contrasts.kinds.get(kind) for kind in ("position", "colour", "misspelt")]
        present = [mask for mask in masks if mask is not None and not mask.all()]
        if len(present) < len(masks):
            raise _Untested
        return [-self.contrasts.against_the_rest(self._role("frozen"), m).sign for m in present]

    def deep_prompts_win(self) -> Signs:
        difference = self.contrasts.difference
        tasks = [self.contrasts.of_task(name) for name in self.contrasts.task_names]
        signs = []
        for winner in map(self._role, ("deep", "proposed")):
            for loser in map(self._role, ("frozen", "shallow")):
                by_task = [difference(winner, loser, among=task).sign for task in tasks]
                signs.append(_on_most_tasks(by_task))
        long = self.contrasts.kinds.get("long")
        if long is None:
            raise _Untested
        for other in map(self._role, ("frozen", "shallow", "deep")):
            signs.append(difference(self._role("proposed"), other, among=long).sign)
        return signs

    def simple_tasks_lose(self) -> Signs:
        tasks = [self.contrasts.of_task(name) for name in _SIMPLE_TASKS]
        if not all(task.any() for task in tasks):
            raise _Untested
        frozen = self._role("frozen")
        deep = self._role("deep")
        return [self.contrasts.difference(frozen, deep, among=task).sign for task in tasks]


_CLAIMS: dict[str, Callable[[_Judge], Signs]] = {
    "R@1 peaks at depth 4, while R@5 and R@10 rise with depth": _Judge.recall_with_depth,
    "Forgetting falls, rises up to depth 9, and falls again": _Judge.forgetting_with_depth,
    "Zero-shot is weak on position words, colour words and misspellings": _Judge.weak_kinds,
    "MaPLe and LPI-P beat S-Prompts and zero-shot on most tasks; "
    "LPI-P is best on long expressions": _Judge.deep_prompts_win,
    "MaPLe falls below zero-shot on food and person": _Judge.simple_tasks_lose,
}


def claims_table(comparison: Comparison, contrasts: Contrasts) -> Table:
    judge = _Judge(comparison, contrasts)

    def verdict(test: Callable[[_Judge], Signs]) -> tuple[str, str]:
        if comparison.smoke_test:
            return "no verdict in a smoke test", "-"
        try:
            signs = test(judge)
        except _Untested:
            return "not tested by these runs", "-"
        word = {1: "supported", 0: "too close to call", -1: "contradicted"}[min(signs)]
        return word, " / ".join(str(signs.count(sign)) for sign in (1, 0, -1))

    caption = "The supplement's claims. A part holds or fails when its 95% interval excludes zero."
    columns = dict.fromkeys(["Claim", "Verdict", "Parts that hold / are unclear / fail"])
    return Table(
        "claims", caption, columns, [[claim, *verdict(test)] for claim, test in _CLAIMS.items()]
    )
