import pytest
import torch

from benchmark.compute.runtime import Runtime
from benchmark.errors import BenchmarkError
from tests.support.commands import refusal


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_gpu_with_too_old_a_driver_is_not_passed_over_in_silence(device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(BenchmarkError, match=r"Update the driver.*--device cpu"):
        Runtime(device, "auto")
    assert not Runtime("cpu", "auto").on_gpu


def test_mps_is_taken_only_when_it_is_there_and_asked_for(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(BenchmarkError, match="no device 'mps'"):
        Runtime("mps", "auto")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    runtime = Runtime("mps", "auto")
    assert (runtime.device.type, runtime.precision, runtime.on_cuda) == ("mps", "fp32", False)
    assert Runtime("auto", "auto").device.type == "cpu"


def test_compiling_is_refused_on_a_cpu(small):
    assert "is for an NVIDIA GPU" in refusal("run", **small("siglip", compile=True), out="run")
