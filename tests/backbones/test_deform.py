import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import deform_conv2d

from benchmark.backbones.glip.deform import Sampling, neighbours_of_taps, read_taps
from benchmark.backbones.glip.head import as_cells


@given(
    st.integers(1, 7),
    st.integers(1, 7),
    st.sampled_from([1, 2]),
    st.sampled_from([0.3, 5.0]),
    st.integers(0, 99),
)
def test_it_equals_torchvisions_operator_forward_and_backward(height, width, stride, reach, seed):
    torch.manual_seed(seed)
    out = (-(-height // stride), -(-width // stride))
    image, offsets, mask = inputs = [
        torch.randn(2, 4, height, width).requires_grad_(),
        (reach * torch.randn(2, 18, *out)).requires_grad_(),
        torch.rand(2, 9, *out).requires_grad_(),
    ]
    weight, bias = torch.randn(3, 4, 3, 3), torch.randn(3)
    expected = as_cells([deform_conv2d(image, offsets, weight, bias, stride, 1, mask=mask)])
    matrix, sampling = weight.permute(0, 2, 3, 1).flatten(1), Sampling.of_map(height, width, stride)
    read = neighbours_of_taps(sampling, as_cells([offsets]), as_cells([mask]))
    actual = torch.nn.functional.linear(read_taps(as_cells([image]), *read), matrix, bias)
    assert_close(actual, expected, atol=1e-4, rtol=0)
    direction = torch.randn_like(expected)
    assert_close(
        *(torch.autograd.grad(x, inputs, direction) for x in (actual, expected)), atol=1e-4, rtol=0
    )


def test_compiled_it_gives_the_same_and_keeps_no_copy_of_the_rows_that_it_reads():
    torch.manual_seed(0)
    cells = torch.randn(25, 2, 64, requires_grad=True)
    offsets, mask = torch.randn(25, 2, 18), torch.rand(25, 2, 9)
    indices, weights = neighbours_of_taps(Sampling.of_map(5, 5, stride=1), offsets, mask)
    weights.requires_grad_()
    # This backend chooses what to keep as the default one does, and needs no C++ compiler.
    compiled = torch.compile(read_taps, backend="aot_eager_decomp_partition", fullgraph=True)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
        actual = compiled(cells, indices, weights)
    assert max(tensor.numel() for tensor in kept) == cells.numel()

    expected = read_taps(cells, indices, weights)
    assert_close(actual, expected)
    direction = torch.randn_like(expected)
    assert_close(*(torch.autograd.grad(x, [cells, weights], direction) for x in (actual, expected)))
