"""Every setting of a run, with its type, range and meaning.

A default here is also what runs had before the setting existed, so it never changes. To change
what users get, set the value in a recipe's or a backbone's YAML file.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

RUNS = Path("results", "runs")
# These are left out of every config file that is written, so that it works on another machine.
MACHINE_SPECIFIC = (
    "out",
    "cache",
    "trained",
    "device",
    "workers",
    "log",
    "keep_gb",
    "compile",
    "cuda_graphs",
)
# Training depends on neither of these two.
ROUTING = ("router", "route_by", "router_options")
MEASURES = ("eval.transfer", "eval.stale_index", "eval.retention")

TrackName = Literal["grounding", "retrieval"]
Modality = Literal["image", "text"]
BoxForm = Literal["xywh", "corners", "centre"]
SlotKind = Literal["inserted", "overlay"]
Source = Literal[
    "scenes",
    "coco",
    "karpathy",
    "refcoco",
    "refcoco+",
    "refcocog",
    "domains",
    "coco-small",
    "refcoco-small",
    "table",
]

# Numbers with their allowed ranges. A method's `Options` can use them too.
Count = Annotated[int, Meta(ge=1, le=10**9)]
Small = Annotated[int, Meta(ge=1, le=1024)]
Steps = Annotated[int, Meta(ge=0, le=10**9)]
Seed = Annotated[int, Meta(ge=0, lt=2**32)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]
Share = Annotated[float, Meta(gt=0, le=1)]


class DatasetSettings(Struct, frozen=True):
    source: Annotated[Source, "where the examples come from"] = "table"
    task_names: Annotated[list[str] | None, "the tasks in order (null: all in the data)"] = None
    related: Annotated[list[tuple[str, str]] | None, "task pairs that the task loss attracts"] = (
        None
    )
    train_cap: Annotated[Count | None, "most training expressions or images a task"] = None
    test_cap: Annotated[Count | None, "most test expressions or images a task and split"] = None
    holdout: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        "for tuning: test on this share of the training photos",
    ] = None
    seed: Annotated[Seed, "seed of the caps, the holdout and generated scenes"] = 0
    clean_captions: Annotated[
        bool | Literal["authors"],
        "true: lower-case, drop punctuation, keep 30 words; authors: as the paper's code does",
    ] = False
    box_form: Annotated[
        BoxForm | None, "a table's boxes begin at the top left, are two corners, or begin centred"
    ] = None
    box_units: Annotated[
        Literal["pixels", "percent", "fractions"] | None,
        "of a table's boxes (null: pixels, if clear)",
    ] = None
    smoke_test: Annotated[bool, "too small to conclude from, so reports give no verdicts"] = False


class ModelSettings(Struct, frozen=True):
    architecture: Annotated[str | None, "the library's name for the model"] = None
    tokenizer: Annotated[str | None, "hub name or folder of a separate vocabulary"] = None
    image_size: Annotated[
        Annotated[int, Meta(ge=32, le=2048)] | None, "input side in pixels (null: native)"
    ] = None
    filler_words: Annotated[
        Annotated[int, Meta(ge=0, le=32)], 'times that "X" stands before an unprompted text'
    ] = 0
    annotated_spans: Annotated[bool, "score the annotated tokens, not the whole text"] = False


class PromptSettings(Struct, frozen=True):
    slots: Annotated[Small, "prompt vectors a layer"] = 16
    depth: Annotated[Small, "layers that a deep method prompts"] = 9
    deep: Annotated[bool, "false: only the first layer's prompt reaches the towers"] = True
    image: Annotated[SlotKind, "image slots are new tokens, or lie on existing ones"] = "inserted"
    text: Annotated[SlotKind, "text slots are new tokens, or lie on existing ones"] = "inserted"
    keep_patches: Annotated[bool, "insert the image slots of a method that overwrites"] = True
    keep_words: Annotated[bool, "insert the text slots of a method that overwrites"] = True
    quiet: Annotated[
        bool, "CLIP, OWL-ViT: inserted slots take no position, and share one token's attention"
    ] = False
    scale: Annotated[
        Literal["none", "deep", "all", "least"],
        "layers whose prompt is scaled to the stream's RMS (least: all, by the smaller side)",
    ] = "all"


class TrainSettings(Struct, frozen=True):
    optimizer: Annotated[Literal["adamw", "sgd"], "sgd has momentum 0.9"] = "adamw"
    rate: Annotated[Positive, "peak learning rate"] = 0.01
    weight_decay: Annotated[Weight, "on every trained tensor"] = 0.0
    clip_norm: Annotated[Positive | None, "largest gradient norm"] = 1.0
    decay_every: Annotated[Literal["step", "epoch"], "when the cosine decay moves"] = "step"
    warmup_steps: Annotated[Steps, "steps of each task over which the rate rises to its peak"] = 0
    loss_weight: Annotated[Positive, "factor on the retrieval or grounding loss"] = 1.0
    drop_last: Annotated[bool, "skip an epoch's incomplete last batch"] = False
    one_text: Annotated[bool, "an epoch takes one text of each image, a new one in turn"] = False
    mirror: Annotated[bool, "mirror half the images, whatever the text says"] = False
    crop: Annotated[Share | None, "retrieval: smallest share of area in a random crop"] = None
    noise: Annotated[bool, "dropout, stochastic depth and DropBlock in the backbone"] = False
    mask_same_image: Annotated[bool, "captions of one image are not negatives"] = True
    all_tasks: Annotated[bool, "train one expert on all tasks at once: not continual"] = False
    replay: Annotated[Share | None, "share of all training items that is kept and replayed"] = None
    replay_equal: Annotated[bool, "every task gets the same room among the kept items"] = False
    reference: Annotated[str | None, "a table of other images and texts, to distil on"] = None
    micro_batch: Annotated[Count | None, "samples held in memory at once (null: automatic)"] = None


class EvalSettings(Struct, frozen=True):
    overlap: Annotated[Literal["iou", "giou"], "what must reach 0.5 for a hit"] = "iou"
    match: Annotated[
        Literal["content", "pair"], "retrieval: equal texts and photos match too, or only the pair"
    ] = "pair"
    transfer: Annotated[bool, "also evaluate each task before it is trained"] = False
    stale_index: Annotated[bool, "retrieval: also search embeddings that are never renewed"] = False
    retention: Annotated[
        tuple[str, ...], "test sets that are never trained on: tables, or coco-small or domains"
    ] = ()
    batch_size: Annotated[Count | None, "images a forward pass (null: automatic)"] = None


class Settings(Struct, frozen=True, kw_only=True):
    """A field is a flag, as in `--epochs` or `--train.rate`, and its text is that flag's help."""

    method: Annotated[str, "a name from `list`, a Python file or an importable name"]
    suite: Annotated[str, "a name from `list`, or a YAML file"] = "demo"
    track: Annotated[TrackName, "set by the suite"]
    backbone: Annotated[str, "a name from `list` (default: the suite's), or as for --method"]
    weights: Annotated[str | None, "local file or folder of the backbone's weights"] = None
    data: Annotated[str | None, "folder of the data set, or a table of examples"] = None
    recipe: Annotated[str, "standard or paper"] = "standard"
    router: Annotated[str, "how a query finds its task: a name from `list`, or as for --method"] = (
        "kmeans"
    )
    route_by: Annotated[
        Literal["image", "text", "both"], "grounding: what the router sees of a query"
    ] = "image"
    trained: Annotated[str | None, "a finished run whose weights get this router"] = None
    seed: Annotated[Seed, "seed of initial values and training"] = 0
    order: Annotated[Seed | None, "shuffle the tasks with this seed"] = None
    tasks: Annotated[Count | None, "keep the first N tasks"] = None
    epochs: Annotated[Small, "passes over each task"] = 10
    batch_size: Annotated[Count, "samples an optimiser step"] = 16
    device: Annotated[str, "auto, cpu, cuda, cuda:N, or mps (untried)"] = "auto"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"], "auto: the fastest that the hardware does well"
    ] = "auto"
    workers: Annotated[Small | None, "threads that load images (null: automatic)"] = None
    keep_gb: Annotated[
        Weight | None, "memory for images between epochs (null: 2, or 8 with a GPU)"
    ] = None
    compile: Annotated[bool, "on a GPU, compile the backbone's layers for training"] = False
    cuda_graphs: Annotated[
        bool | None, "on a GPU, record training steps and replay them (null: for built-in code)"
    ] = None
    cache: Annotated[str | None, "folder for features and checks (default: the user's)"] = None
    log: Annotated[
        Literal["tensorboard", "wandb"] | None, "also send losses and recall to this tool"
    ] = None
    out: Annotated[str | None, "the run's folder (default: under results/runs)"] = None
    dataset: DatasetSettings = field(default_factory=DatasetSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    prompts: PromptSettings = field(default_factory=PromptSettings)
    train: TrainSettings = field(default_factory=TrainSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    options: dict[str, Any] = field(default_factory=dict)
    router_options: dict[str, Any] = field(default_factory=dict)
    backbone_options: dict[str, Any] = field(default_factory=dict)
