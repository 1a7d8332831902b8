"""DINOv2 and CLIP, frozen. Both take frames (B, 3, H, W) from 0 to 255, already on their device."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsar.errors import FsarError
from fsar.pipeline.checkpoints import CLIP_DEVIATION, CLIP_MEAN, Checkpoint
from fsar.pipeline.cores import share_out
from fsar.pipeline.layers import PROMPTS
from fsar.stores.schema import GRID

SIZE = 224
CPU_FRAMES = 4
"""How many frames one core takes at once."""

_Result = TypeVar("_Result")


class _Backbone:
    MEAN: tuple[float, float, float]
    DEVIATION: tuple[float, float, float]

    def __init__(self, device: torch.device, precision: str) -> None:
        self._device, self._dtype = device, getattr(torch, precision)
        deviation = torch.tensor(self.DEVIATION, device=device).view(3, 1, 1)
        self._gain = 1 / (255 * deviation)
        self._offset = -torch.tensor(self.MEAN, device=device).view(3, 1, 1) / deviation

    def _in_parts(self, model: Callable[[Tensor], _Result], images: Tensor) -> list[_Result]:
        images = torch.addcmul(self._offset, images, self._gain).to(self._dtype)
        return share_out(model, torch.split(images, CPU_FRAMES) if images.is_cpu else [images], self._device)


class Dino(_Backbone):
    MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

    def __init__(self, checkpoint: Checkpoint, device: torch.device, precision: str) -> None:
        from transformers import Dinov2Model, logging

        super().__init__(device, precision)
        logging.disable_progress_bar()
        with _loading(checkpoint):
            model, report = Dinov2Model.from_pretrained(checkpoint.fetch().parent, output_loading_info=True)
            if report["missing_keys"]:
                raise ValueError("some of the model's weights are not in it")
        # The model would resize its position embeddings to our grid at every call.
        embeddings = model.embeddings
        tokens = torch.empty(1, GRID * GRID + 1, model.config.hidden_size)
        embeddings.position_embeddings = nn.Parameter(embeddings.interpolate_pos_encoding(tokens, SIZE, SIZE))
        self.model = model.to(device, self._dtype).eval().requires_grad_(False)

    @staticmethod
    def fit(frames: Tensor) -> Tensor:
        """Squash the whole frame to the model's size, so that the patch grid covers all of it."""
        return resize(frames, SIZE)

    def __call__(self, images: Tensor) -> Tensor:
        """Fitted frames to float16 patches (B, 16, 16, C)."""
        tokens = torch.cat([part.last_hidden_state for part in self._in_parts(self.model, images)])
        return torch.unflatten(tokens[:, 1:], 1, (GRID, GRID)).half()


class Clip(_Backbone):
    MEAN, DEVIATION = CLIP_MEAN, CLIP_DEVIATION

    def __init__(
        self, checkpoint: Checkpoint, device: torch.device, precision: str, tail_blocks: int
    ) -> None:
        import open_clip

        super().__init__(device, precision)
        with _loading(checkpoint):
            with torch.device("meta"):  # skips the random initial weights, which take seconds
                self._whole = open_clip.CLIP(**checkpoint.config).eval().requires_grad_(False)
            self._whole.load_state_dict(
                open_clip.factory.load_state_dict(str(checkpoint.fetch())), assign=True
            )
        visual = self._whole.visual
        tail = _tail(visual, tail_blocks) if tail_blocks else ()
        self._tail_weights = {
            name: value.contiguous() for name, value in visual.state_dict().items() if name.startswith(tail)
        }
        self._seen = seen = threading.local()
        if tail:
            start = visual.get_submodule(tail[0].rstrip("."))
            start.register_forward_pre_hook(lambda _, inputs: setattr(seen, "tokens", inputs[0].half()))
        self.model = visual.to(device, self._dtype)
        self._positions = self._whole.positional_embedding.detach()
        del self._whole.visual

    @staticmethod
    def fit(frames: Tensor) -> Tensor:
        """Squash to 256 × 256 and crop the centre, as CLIP-FSAR and MVP-Shot do."""
        return resize(frames, 256)[..., 16:-16, 16:-16]

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """Fitted frames to float16 embeddings (B, D), and the tokens ahead of the tail if there is one."""
        parts = self._in_parts(lambda part: (self.model(part), vars(self._seen).pop("tokens", None)), images)
        embeddings, tokens = zip(*parts, strict=True)
        return torch.cat(embeddings).half(), None if tokens[0] is None else torch.cat(tokens)

    def text(self, names: Sequence[str]) -> Tensor:
        """float32 embeddings (K, P, D) of class names in each of the prompts."""
        import open_clip

        tokens = open_clip.tokenize([prompt.format(name) for name in names for prompt in PROMPTS])
        # Attention is causal, so the padding past the longest prompt changes nothing but the time.
        length = int(tokens.argmax(1).max()) + 1
        model = self._whole
        model.positional_embedding = nn.Parameter(self._positions[:length], requires_grad=False)
        model.attn_mask = torch.full((length, length), -torch.inf).triu(1)
        model.to(self._device, torch.float32)
        parts = [model.encode_text(batch) for batch in tokens[:, :length].to(self._device).split(256)]
        return torch.cat(parts).reshape(len(names), len(PROMPTS), -1)

    def tail(self) -> Tensor:
        """The weights that turn the tokens into the embeddings, as the bytes of a safetensors file."""
        return torch.frombuffer(bytearray(safetensors.torch.save(self._tail_weights)), dtype=torch.uint8)


def resize(frames: Tensor, size: int) -> Tensor:
    """Bicubic and antialiased. The CPU has a fast kernel for bytes, and other devices have none."""
    source = frames if frames.is_cpu else frames.float()
    return F.interpolate(source, (size, size), mode="bicubic", antialias=True).clamp(0, 255).float()


def _tail(visual: Any, blocks: int) -> tuple[str, ...]:
    """How the names of the tail's weights begin, its first module first."""
    if hasattr(visual, "layer4"):
        return ("layer4.", "attnpool.")
    depth = len(visual.transformer.resblocks)
    return (*(f"transformer.resblocks.{i}." for i in range(depth - blocks, depth)), "ln_post.", "proj")


@contextmanager
def _loading(checkpoint: Checkpoint) -> Iterator[None]:
    path = checkpoint.fetch()
    try:
        yield
    except Exception as error:  # each format of weights has errors of its own
        reason = str(error).strip().partition("\n")[0][:200]
        raise FsarError(
            f"{path} does not hold the weights of {checkpoint.name} ({reason}). Download it again, or "
            f"check {checkpoint.flag}."
        ) from error
