import math

import torch

from fsar.train.parts.space_time import ParallelBlock, SerialBlock
from fsar.train.parts.transformer import SelfAttention


def each_frame(layer, video):
    return torch.stack([layer(frame) for frame in video])


def each_track(layer, video):
    return torch.stack([layer(track) for track in video.unbind(1)], 1)


def test_attention_is_the_softmax_of_scaled_products_head_by_head():
    torch.manual_seed(0)
    attention, x = SelfAttention(8, 2), torch.randn(5, 8)
    q, k, v = attention.qkv(attention.norm(x)).chunk(3, -1)
    heads = [(q[:, h] @ k[:, h].T / math.sqrt(4)).softmax(-1) @ v[:, h] for h in (slice(4), slice(4, 8))]
    torch.testing.assert_close(attention(x), attention.out(torch.cat(heads, -1)))
    torch.testing.assert_close(attention.weights(x)[1] @ v[:, 4:], heads[1])


def test_the_prose_block_adds_both_attentions_of_the_same_input():
    torch.manual_seed(0)
    block, x = ParallelBlock(8, 2), torch.randn(2, 3, 5, 8)
    mixed = x[1] + each_track(block.time, x[1]) + each_frame(block.space, x[1])
    torch.testing.assert_close(block(x)[1], mixed + block.mlp(mixed))


def test_the_released_block_attends_in_time_then_in_space_with_the_class_token():
    torch.manual_seed(0)
    block, x, token = SerialBlock(8, 2), torch.randn(2, 3, 5, 8), torch.randn(2, 8)
    timed = x[1] + each_track(block.time, x[1])
    spaced = each_frame(lambda frame: block.space(torch.cat([token[1:], frame])), timed)
    expected = timed + spaced[:, 1:], token[1] + spaced[:, 0].mean(0)
    for got, mixed in zip(block(x, token), expected, strict=True):
        torch.testing.assert_close(got[1], mixed + block.mlp(mixed))
