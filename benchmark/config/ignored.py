"""Which settings make no difference to a run, so that they never pass for an ablation."""

from collections.abc import Iterable
from typing import Any

from benchmark.config import schema
from benchmark.config.backbone_defaults import backbone_defaults
from benchmark.settings import ROUTING, Settings

# A loop over methods gives these to every one, so a flag is let pass where it has no effect.
TOLERATED = ("epochs", "batch_size", "seed")

_BY_TRACK = {
    "retrieval": ("eval.overlap", "dataset.box_form", "dataset.box_units"),
    "grounding": ("eval.match", "eval.stale_index", "train.crop", "train.mask_same_image"),
}


def ignored_settings(settings: Settings, method: Any) -> dict[str, str]:
    """For each one, by its dotted name, the reason. `method` is the method's class."""
    names = list(schema.flatten(settings))
    reasons: dict[str, str] = {}

    def ignore(settings_or_sections: Iterable[str], reason: str) -> None:
        listed = set(settings_or_sections)
        for name in names:
            if name in listed or name.partition(".")[0] in listed:
                reasons.setdefault(name, reason)

    ignore(_BY_TRACK[settings.track], f"in {settings.track}")
    ignore(backbone_defaults(settings.backbone).ignores, f"on the backbone {settings.backbone}")

    ignore(method.ignores, f"on {method.label}")
    options = method.ignored_options(method.Options(**settings.options))
    ignore((f"options.{name}" for name in options), f"on {method.label} with its other options")
    if not method.trains:
        ignore(["train", "epochs", "batch_size"], f"on {method.label}, which trains nothing")
    if not method.defines("reference_losses"):
        ignore(["train.reference"], f"on {method.label}, which distils on no reference data")
    if settings.train.all_tasks:
        ignore(["train.replay", "train.replay_equal"], "where all tasks are trained at once")
    if settings.train.replay is None:
        ignore(["train.replay_equal"], "without --train.replay")
    if settings.track == "retrieval":
        ignore(
            ["route_by"], "in retrieval, where images and captions route apart. It is for grounding"
        )
    if not method.is_routed():
        ignore(ROUTING, f"on {method.label}, which routes nothing")
    prompts = settings.prompts
    never_overwrites = "prompts.keep_words" in reasons  # Overwriting would insert slots too.
    if never_overwrites and "inserted" not in (prompts.image, prompts.text):
        ignore(["prompts.quiet"], "where no slot is inserted")

    dataset = settings.dataset
    if dataset.source != "table":
        ignore(["dataset.box_form", "dataset.box_units"], "on data that is not a table of yours")
    if dataset.source == "scenes":
        ignore(["dataset.clean_captions", "train.one_text"], "on generated scenes")
    elif not (dataset.train_cap or dataset.test_cap or dataset.holdout):
        ignore(["dataset.seed"], "without a cap or a holdout")
    return reasons
