import numpy as np
import torch

from fsar.stores.int8 import dequantise, quantise


def test_each_patch_has_its_own_scale():
    values, scale = quantise(torch.tensor([[254.0, -100, 1.2], [0.0, 0, 0], [-1.27, 0.5, 0]]).half())
    assert values.tolist() == [[127, -50, 1], [0, 0, 0], [-127, 50, 0]]
    back = dequantise(values.numpy(), scale.numpy())
    np.testing.assert_allclose(back, [[254, -100, 2], [0, 0, 0], [-1.27, 0.5, 0]], rtol=2e-3)
