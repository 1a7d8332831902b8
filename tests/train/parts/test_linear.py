import torch

from fsar.train.parts.linear import MIN_MULTIPLICATIONS, Linear


def test_a_large_product_has_the_values_and_gradients_of_a_plain_one():
    torch.manual_seed(0)
    layer, x = Linear(256, 384), torch.randn(8, 257, 256, requires_grad=True)
    assert x.numel() * 384 > MIN_MULTIPLICATIONS
    found = layer(x.transpose(0, 1))
    expected = (x.transpose(0, 1).double() @ layer.weight.double().T + layer.bias).float()
    torch.testing.assert_close(found, expected)
    slopes = torch.randn(257, 8, 384)
    gradients = (torch.autograd.grad(each, [x, *layer.parameters()], slopes) for each in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
