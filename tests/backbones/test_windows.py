import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.models.swin_transformer import ShiftedWindowAttention

from benchmark.backbones.glip.windows import WindowAttention


@given(st.integers(8, 22), st.sampled_from([0, 3]), st.integers(0, 99))
def test_it_equals_torchvisions_module_forward_and_backward(side, shift, seed):
    torch.manual_seed(seed)
    original = ShiftedWindowAttention(8, [7, 7], [shift, shift], num_heads=2)
    torch.nn.init.normal_(original.relative_position_bias_table)
    maps, direction = torch.randn(2, 2, side, side, 8)
    inputs = [maps.requires_grad_(), *original.parameters()]
    outputs = [module(maps) for module in (WindowAttention(original, side), original)]
    assert_close(*outputs)
    gradients = [torch.autograd.grad(output, inputs, direction) for output in outputs]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)
