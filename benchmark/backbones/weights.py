"""Finding and reading pretrained weights. Nothing here runs code from a file."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import huggingface_hub
import torch
from huggingface_hub.errors import RemoteEntryNotFoundError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
lazy from transformers.initialization import no_init_weights

from benchmark.errors import BenchmarkError, first_few

# A publisher's later upload must not change a published result.
REVISIONS = {
    "google/owlvit-base-patch32": "cbc355fb364588351c5d51c7f74465e8e7ec6f72",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "timm/vit_base_patch16_clip_224.openai": "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
    "timm/vit_base_patch32_clip_224.openai": "a6f597a30f7b82c51704746581f9a4e41421e878",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
}
_WRAPPERS = ("state_dict", "model", "model_state_dict")
# What DataParallel, torch.compile, FSDP and activation checkpointing put into tensors' names.
_WRAPPING = re.compile(
    r"(?<![^.])(?:module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
# Constants that some releases of the libraries save beside the weights.
_CONSTANTS = r".*\.position_ids|attn_mask|input_resolution|context_length|vocab_size"
_LONGEST_WAIT_SECONDS = 24 * 3600
_ADAPTER_FILE = "adapter_config.json"


def hub_files(repository: str, names: Sequence[str], flag: str = "--weights") -> list[Path]:
    """Files of a hub repository. Those already fetched are used without any request."""
    revision = REVISIONS.get(repository)
    # Mirrors' users set this to years, and a wait of over 24 days overflows in httpcore2 2.19.
    constants = huggingface_hub.constants
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT_SECONDS)
    paths = []
    for name in names:
        found = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        try:
            if not isinstance(found, str):
                found = huggingface_hub.hf_hub_download(repository, name, revision=revision)
        except Exception as error:  # The hub's client passes on its HTTP library's own errors.
            offline = constants.HF_HUB_OFFLINE
            cause = "HF_HUB_OFFLINE is set" if offline else type(error).__name__
            raise BenchmarkError(
                f"Could not download {name} from {constants.ENDPOINT}/{repository} "
                f"({cause}). Fetch it elsewhere and pass {flag} PATH."
            ) from error
        paths.append(Path(found))
    return paths


def hub_revision(path: Path) -> str | None:
    """The commit that a file in the hub's cache comes from."""
    return path.parent.name if path.parent.parent.name == "snapshots" else None


def first_choice(
    local: str | None, repository: str, choices: Sequence[Sequence[str]]
) -> Sequence[str]:
    """The first set of names that the folder or the hub has. If none, the first of all."""

    def is_present(name: str) -> bool:
        if local is not None:
            return ((Path(local) if Path(local).is_dir() else Path(local).parent) / name).exists()
        revision = REVISIONS.get(repository)
        cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if cached is not None:  # The cache also knows which files the hub lacks.
            return isinstance(cached, str)
        try:
            return bool(hub_files(repository, [name]))
        except BenchmarkError as error:
            if isinstance(error.__cause__, RemoteEntryNotFoundError):
                return False
            raise

    return next((names for names in choices if is_present(names[0])), choices[0])


def model_files(local: str | None, repository: str, names: Sequence[str]) -> list[Path]:
    """The named files from a local folder or the hub; a local file stands for the first name."""
    if local is None:
        return hub_files(repository, names)
    path = Path(local)
    folder, first = (path, path / names[0]) if path.is_dir() else (path.parent, path)
    paths = [first, *(folder / name for name in names[1:])]
    missing = [path for path in paths if not path.is_file()]
    if missing:
        raise BenchmarkError(f"The backbone's files are missing: {first_few(missing)}.")
    if path.is_dir() and (folder / _ADAPTER_FILE).exists():
        raise BenchmarkError(
            f"{folder} holds an adapter ({_ADAPTER_FILE}), which would be ignored. Merge it into "
            f"the weights, or name {first} to run the model without it."
        )
    return paths


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError as error:
        raise BenchmarkError(
            f"{path} is not a file of plain tensors. It is refused, as loading it could run code. "
            "If you trust it, save its tensors alone with safetensors."
        ) from error
    except (SafetensorError, RuntimeError, OSError, EOFError, ValueError, LookupError) as error:
        if "torchscript" in str(error).lower():
            raise BenchmarkError(
                f"{path} is a TorchScript program, which is never run. For OpenAI's CLIP, use "
                "open_clip_model.safetensors, which downloads when --weights is left out."
            ) from error
        raise BenchmarkError(f"Cannot read {path}: {error}") from error


class _Ignored:
    """Stands in for an object that a checkpoint holds beside its tensors."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _IgnoredMapping:
    """Likewise where the pickle may set items, which PyTorch allows only on dictionaries."""

    def __new__(cls, *arguments: object) -> Any:
        return OrderedDict()


def _unpickle_tensors(path: Path) -> Any:
    serialization = torch.serialization
    others = serialization.get_unsafe_globals_in_checkpoint(path) if is_zipfile(path) else []
    stand_ins = [
        (_Ignored if name.startswith("numpy") else _IgnoredMapping, name) for name in others
    ]
    with serialization.safe_globals(list(stand_ins)):
        return torch.load(path, "cpu", weights_only=True)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """A checkpoint's tensors, without what training code wraps around a model and its names."""
    with reading(path):
        content = load_file(path) if path.suffix == ".safetensors" else _unpickle_tensors(path)
    if not isinstance(content, Mapping):
        raise BenchmarkError(f"{path} holds a {type(content).__name__}, not named tensors.")
    wrapped: list[Any] = [content[w] for w in _WRAPPERS if isinstance(content.get(w), Mapping)]
    content = wrapped[0] if wrapped else content
    named = {str(name): value for name, value in content.items() if isinstance(value, Tensor)}
    tensors = {_WRAPPING.sub("", name): value for name, value in named.items()}
    if len(tensors) < len(named):
        raise BenchmarkError(f"{path} holds more than one copy of a model. Save one alone.")
    return tensors


@contextmanager
def uninitialised() -> Iterator[None]:
    """Build a model without drawing the random weights that a checkpoint will replace."""
    with no_init_weights():
        yield


def fitting_tensors(
    found: Mapping[str, Tensor], shapes: Mapping[str, Sequence[int]], path: Path, spare: str = ""
) -> dict[str, Tensor]:
    """The model's tensors, if the file holds just those. It may also hold what matches `spare`."""
    # A training class holds the model as an attribute, whose name then begins all others.
    longest = max(shapes, key=len)
    prefixes = [name.removesuffix(longest) for name in found if f".{name}".endswith(f".{longest}")]
    prefix = prefixes[0] if len(prefixes) == 1 else ""
    found = {name.removeprefix(prefix): tensor for name, tensor in found.items()}
    missing = [name for name in shapes if name not in found]
    if missing:
        raise BenchmarkError(f"{path} lacks these tensors: {first_few(missing, 5)}.")
    misshapen = [
        f"{name} is {tuple(found[name].shape)}, not {tuple(shape)}"
        for name, shape in shapes.items()
        if tuple(found[name].shape) != tuple(shape)
    ]
    if misshapen:
        raise BenchmarkError(f"{path} does not fit the model: {first_few(misshapen, 5, '; ')}.")
    allowed = re.compile(f"{_CONSTANTS}|{spare}")
    unused = [name for name in found if name not in shapes and not allowed.fullmatch(name)]
    if unused:
        raise BenchmarkError(
            f"{path} holds tensors that the model has no place for: {first_few(unused, 5)}. "
            "Without them it would be another model. Merge any adapter into the weights, "
            "and remove the rest."
        )
    return {name: found[name] for name in shapes}


def load_exactly(model: nn.Module, path: Path) -> None:
    """Fill every tensor of the model, and use every tensor of the file."""
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    model.load_state_dict(fitting_tensors(read_tensors(path), shapes, path))
