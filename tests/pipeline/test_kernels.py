import pytest
import torch
from torch.nn import functional

from fsar.pipeline.kernels import FasterKernels, attention

MASK = torch.tensor([True, False, True, True, False]).expand(7, 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("options", [{}, {"scale": 0.05}, {"is_causal": True}, {"attn_mask": MASK}])
def test_attention_is_torchs(dtype, options):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, count, 3, 16, dtype=dtype).transpose(1, 2) for count in (7, 5, 5))
    expected = functional.scaled_dot_product_attention(query, key, value, **options)
    with FasterKernels():
        found = functional.scaled_dot_product_attention(query, key, value, **options)
    torch.testing.assert_close(found, expected, atol=0.03, rtol=0, check_stride=True)


@pytest.mark.parametrize("keys", [1, 30, 63, 64, 257])
def test_attention_is_right_for_few_and_for_many_keys(keys):
    torch.manual_seed(0)
    query, key, value = (torch.randn(2, 3, count, 16).bfloat16() for count in (7, keys, keys))
    expected = (query.float() @ key.float().mT / 4).softmax(-1) @ value.float()
    torch.testing.assert_close(attention(query, key, value).float(), expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("shape", [(8,), (3, 8), (2, 3, 8), (0, 8)])
@pytest.mark.parametrize("autocast", [False, True])
def test_a_linear_layer_is_torchs(shape, autocast):
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(*shape[::-1]).permute(*range(len(shape))[::-1]),
        torch.randn(8, 5).T,
        torch.randn(5),
    )
    with torch.autocast("cpu", enabled=autocast):
        expected = [functional.linear(x, weight), functional.linear(x, weight, bias=bias)]
        with FasterKernels():
            found = [functional.linear(x, weight), functional.linear(x, weight, bias=bias)]
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "view", [lambda x: x[::2], lambda x: x[0], lambda x: x[:1].expand(5), lambda x: x[None, :5]]
)
def test_an_odd_bias_is_added_as_by_torch(view):
    x, weight, bias = torch.ones(3, 8), torch.ones(5, 8), view(torch.arange(1.0, 11))
    with FasterKernels():
        found = functional.linear(x, weight, bias)
    torch.testing.assert_close(found, functional.linear(x, weight, bias))
