import pytest
import torch

from fsar.train.parts.psti import PSTI, VelocitySettings, pooled_levels


def random_psti(**settings):
    torch.manual_seed(0)
    psti = PSTI(VelocitySettings(**settings), width=8, heads=2)
    for parameter in psti.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return psti


def test_levels_are_pooled_in_pairs():
    levels = pooled_levels(torch.tensor([[0.0], [2], [4], [6], [9]]), 3)
    assert [level.flatten().tolist() for level in levels] == [[0, 2, 4, 6, 9], [1, 5, 9], [3, 9]]


def test_untrained_psti_is_plain_pooling():
    x = torch.randn(2, 8, 8)
    torch.testing.assert_close(PSTI(VelocitySettings(), 8, 2)(x, torch.randn(2, 8)), pooled_levels(x, 3))


def test_psti_follows_the_papers_equations():
    psti = random_psti(levels=(1, 2))
    x_in, text = torch.randn(4, 8), torch.randn(1, 8)

    def sti(block, x, q):
        hat = torch.cat([x, q])
        dot = hat + block.msa(hat)
        bar = dot + block.ffn(dot)
        return bar[:-1] + block.mlp(torch.cat([bar[:-1].mean(0), bar[-1]])), bar[-1:]

    first, q = sti(psti.blocks[0], x_in, text)
    connection = psti.connections[0]
    w = connection.pooling.softmax(0)
    merged = (first[::2] + first[1::2]) / 2 + w[0] * x_in[::2] + w[1] * x_in[1::2]
    second, _ = sti(
        psti.blocks[1], merged @ (torch.eye(8) / 2 + connection.linear.weight).T + connection.linear.bias, q
    )
    torch.testing.assert_close(psti(x_in[None], text), [first[None], second[None]])


@pytest.mark.parametrize(
    ("interaction", "sees_text"), [("sti", True), ("multi-modal", True), ("single-modal", False)]
)
def test_text_reaches_every_level_unless_single_modal(interaction, sees_text):
    psti, x = random_psti(interaction=interaction), torch.randn(1, 8, 8)
    for a, b in zip(psti(x, torch.randn(1, 8)), psti(x, torch.randn(1, 8)), strict=True):
        assert torch.equal(a, b) != sees_text
