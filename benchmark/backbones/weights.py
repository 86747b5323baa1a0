"""Finding and reading pretrained weights. Nothing here runs code from a file."""

import pickle
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

import huggingface_hub
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from benchmark.errors import BenchmarkError, some


def hub_files(repository: str, names: Sequence[str], flag: str = "--weights") -> list[Path]:
    """Files of a hub repository. Those already fetched are used without any request."""
    paths = []
    for name in names:
        found = huggingface_hub.try_to_load_from_cache(repository, name)
        try:
            if not isinstance(found, str):
                found = huggingface_hub.hf_hub_download(repository, name)
        except Exception as error:  # The hub's client passes on its HTTP library's own errors.
            raise BenchmarkError(
                f"Could not download {name} from https://huggingface.co/{repository} "
                f"({type(error).__name__}). Fetch it elsewhere and pass {flag} PATH."
            ) from error
        paths.append(Path(found))
    return paths


def model_files(local: str | None, repository: str, names: Sequence[str]) -> list[Path]:
    """The named files from a local folder or the hub; a local file stands for the first name."""
    if local is None:
        return hub_files(repository, names)
    path = Path(local)
    folder, first = (path, path / names[0]) if path.is_dir() else (path.parent, path)
    paths = [first, *(folder / name for name in names[1:])]
    if missing := [path for path in paths if not path.is_file()]:
        raise BenchmarkError(f"The backbone's files are missing: {some(missing)}.")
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


def read_tensors(path: Path, wrapper: str) -> dict[str, Tensor]:
    """A checkpoint's tensors, with or without its wrapper entry and the `module.` prefix."""
    with reading(path):
        content = load_file(path) if path.suffix == ".safetensors" else _unpickle_tensors(path)
    if isinstance(content, Mapping):
        content = content.get(wrapper, content)
    if not isinstance(content, Mapping):
        raise BenchmarkError(f"{path} holds a {type(content).__name__}, not named tensors.")
    named = ((name, value) for name, value in content.items() if isinstance(value, Tensor))
    return {str(name).removeprefix("module."): value for name, value in named}


@contextmanager
def uninitialised() -> Iterator[None]:
    """Build a model without drawing the random weights that a checkpoint will replace."""
    from transformers.initialization import no_init_weights

    with no_init_weights():
        yield


def require_tensors(
    found: Mapping[str, Tensor], shapes: Mapping[str, Sequence[int]], path: Path
) -> None:
    if missing := [name for name in shapes if name not in found]:
        raise BenchmarkError(f"{path} lacks these tensors: {some(missing, 5)}.")
    if misshapen := [
        f"{name} is {tuple(found[name].shape)}, not {tuple(shape)}"
        for name, shape in shapes.items()
        if tuple(found[name].shape) != tuple(shape)
    ]:
        raise BenchmarkError(f"{path} does not fit the model: {some(misshapen, 5, '; ')}.")


def load_exactly(model: nn.Module, found: Mapping[str, Tensor], path: Path) -> None:
    """Fill every tensor of the model, so that none keeps a random value."""
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    require_tensors(found, shapes, path)
    model.load_state_dict({name: found[name] for name in shapes})
