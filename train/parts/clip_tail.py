"""The last blocks of CLIP's visual tower, run on cached tokens so that they can be tuned."""

from collections.abc import Mapping
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor, nn

from fsar.errors import CacheError


class ClipTail(nn.Module):
    """From a `tokens` layer to frame embeddings. Its weights keep the names they have in `model.visual`."""

    def __init__(self, layer: Mapping[str, Any]) -> None:
        super().__init__()
        import open_clip  # takes seconds

        config = layer["config"]
        self.width: int = config["embed_dim"]
        with torch.device("meta"):
            tower = open_clip.CLIP(**config).visual
        self.resnet = hasattr(tower, "layer4")
        if self.resnet:
            self.layer4, self.attnpool = tower.layer4, tower.attnpool
        else:
            last = list(tower.transformer.resblocks.named_children())[-layer["blocks"] :]
            self.resblocks = nn.ModuleDict(dict(last))
            self.ln_post, self.proj = tower.ln_post, tower.proj
        self.to_empty(device=torch.get_default_device())
        for tensor in self.state_dict().values():
            tensor.zero_()
        self.train()

    def load(self, tail: Tensor) -> None:
        """Take CLIP's weights from the bytes of a safetensors file."""
        try:
            weights = safetensors.torch.load(tail.cpu().numpy().tobytes())
            self.load_state_dict({name.removeprefix("transformer."): w for name, w in weights.items()})
        except (RuntimeError, safetensors.SafetensorError) as error:
            raise CacheError(
                "The CLIP weights in the cache's `tokens` layer do not fit the model that the layer records. "
                "Extract again with `--redo tokens`."
            ) from error

    def train(self, mode: bool = True) -> Self:
        """Batch norm keeps CLIP's statistics, so that an embedding never depends on other videos."""
        return super().train(False)

    def forward(self, tokens: Tensor) -> Tensor:
        """(V, T, L, W) of a ViT, or (V, T, C, H, W) of a ResNet, to float32 (V, T, D)."""
        x = tokens.flatten(0, 1).float()
        if self.resnet:
            x = self.attnpool(self.layer4(x))
        else:
            *blocks, last = self.resblocks.values()
            for block in blocks:
                x = block(x)
            x = self.ln_post(_class_token_after(last, x)) @ self.proj
        frames: Tensor = x.float().view(*tokens.shape[:2], -1)
        return frames


def _class_token_after(block: Any, x: Tensor) -> Tensor:
    """`block(x)[:, 0]`, at a sixth of the work: the other tokens only serve as keys and values."""
    normed = block.ln_1(x)
    token = x[:, :1] + block.ls_1(block.attention(q_x=normed[:, :1], k_x=normed, v_x=normed))
    out: Tensor = token + block.ls_2(block.mlp(block.ln_2(token)))
    return out[:, 0]
