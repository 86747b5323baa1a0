"""Each method's training losses, epoch by epoch through the tasks."""

from collections import defaultdict
from collections.abc import Iterator

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from benchmark.reports.comparisons import Comparison
from benchmark.reports.figures import Chart, panel_title, panels, short
from benchmark.reports.scores import Scores

_MARKERS = "os^Dv"


def loss_curves(comparison: Comparison) -> Iterator[Chart]:
    trained = [variant for variant in comparison.main if variant.learns]
    if not trained:
        return
    figure, all_axes = panels(len(trained), (2.1, 1.7) if len(trained) > 2 else (3.2, 2.4), 4)
    colours: dict[str, int] = {}  # A loss keeps its colour from panel to panel.
    for axes, variant in zip(all_axes, trained, strict=True):
        _draw(axes, variant.runs[0], colours)
        axes.set_title(panel_title(variant.label), size=8)
    figure.supxlabel("Tasks learned", size=9)
    figure.supylabel("Weighted loss", size=9)
    lines = {str(line.get_label()): line for axes in all_axes for line in axes.get_lines()}
    names = [short(name) for name in lines]
    figure.legend(lines.values(), names, loc="outside upper center", ncols=5, frameon=False)
    yield Chart(
        "losses", "The mean of each loss in each epoch, in each method's first run.", figure
    )


def _draw(axes: Axes, run: Scores, colours: dict[str, int]) -> None:
    epochs = run.identity["epochs"]
    tasks_at_once = len(run.tasks) if run.identity["train.all_tasks"] else 1
    points: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for stage, _, epoch, name, value in run.losses():
        if epoch == 0 and epochs > 1:  # A gap, since each task is another problem.
            points[name].append((stage, float("nan")))
        points[name].append((stage + tasks_at_once * (epoch + 1) / epochs, value))
    for name, curve in points.items():
        number = colours.setdefault(name, len(colours))
        marker = _MARKERS[number % len(_MARKERS)]
        axes.plot(*zip(*curve, strict=True), color=f"C{number}", marker=marker, ms=2.5, label=name)
    axes.set_xlim(0, len(run.tasks) * 1.04)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(3))
