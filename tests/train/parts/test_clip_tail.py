import pytest
import torch

from fsar.errors import CacheError
from fsar.train.parts.clip_tail import ClipTail
from tests.train.heads.tiny import tiny_clip


@pytest.mark.parametrize(("kind", "blocks"), [("vit", 1), ("vit", 2), ("resnet", 1)])
def test_untrained_it_gives_clips_own_embeddings_even_in_training_mode(kind, blocks):
    clip = tiny_clip(kind, blocks)
    tail = ClipTail(clip.layer)
    tail.load(clip.tail)
    before = {name: value.clone() for name, value in tail.state_dict().items()}
    frames = torch.nn.Sequential(tail).train()(clip.tokens)
    torch.testing.assert_close(frames, clip.frames, atol=2e-3, rtol=2e-3)
    torch.testing.assert_close(tail.state_dict(), before, atol=0, rtol=0)
    frames.square().sum().backward()
    assert all(parameter.grad is not None for parameter in tail.parameters())


def test_weights_of_another_model_are_refused():
    with pytest.raises(CacheError, match="--redo tokens"):
        ClipTail(tiny_clip("vit", 2).layer).load(tiny_clip("vit", 1).tail)
