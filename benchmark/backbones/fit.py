"""Whether a backbone has a place for everything that an expert hands it."""

from benchmark.backbones.base import OTHER, Backbone
from benchmark.errors import BenchmarkError, first_few
from benchmark.method import Expert


def check_fits(backbone: Backbone, expert: Expert) -> None:
    """Refuse what this model has no place for."""
    unknown = set(expert.adapted) - backbone.sites.keys() - backbone.projections.keys()
    shapes = {name: weight.shape for name, weight in backbone.model.named_parameters()}
    unknown |= {n for n, w in expert.backbone_weights().items() if w.shape != shapes.get(n)}
    if unknown:
        raise BenchmarkError(
            f"{backbone.label} has no such site or weight: {first_few(sorted(unknown), 3)}."
        )
    _check_prompts(backbone, expert)


def _check_prompts(backbone: Backbone, expert: Expert) -> None:
    slots = backbone.settings.prompts.slots
    prompts = backbone.sample_prompts(expert)
    for modality, prompt in prompts.items():
        is_per_query = expert.reads_features and prompt.ndim == 4
        layer_shape = prompt.shape[2:] if is_per_query else prompt.shape[1:]
        if modality not in OTHER or layer_shape != (slots, backbone.towers[modality].width):
            raise BenchmarkError(
                f"The method's {modality!r} prompt has the shape {tuple(prompt.shape)}. It "
                "must be (layers, setup.slots, setup.widths[tower]), for 'image' or 'text'."
            )
    if any(layer >= len(prompts.get(m, ())) for layer in expert.fused_layers for m in OTHER):
        raise BenchmarkError("A fused layer needs a prompt in both towers.")
    depth = max(map(len, prompts.values()), default=0)
    if depth > backbone.layers:
        raise BenchmarkError(
            f"{backbone.label} has {backbone.layers} layers, fewer than --prompts.depth {depth}."
        )
    inserted = backbone.inserted("text", expert)
    fits = backbone.text.room(inserted) >= (3 if inserted else slots)
    probe = backbone.embed("image", backbone.probe["image"], backbone.inserted("image", expert))
    if prompts and (not fits or backbone.image.read_slots(probe, 0, slots).shape[1] != slots):
        raise BenchmarkError(f"{backbone.label} has no room for --prompts.slots {slots}.")
