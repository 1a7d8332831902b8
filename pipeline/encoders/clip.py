"""Embeddings of frames and of class names from any model of open_clip, such as CLIP or SigLIP 2."""

import logging
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from fsar.errors import FsarError, UsageError
from fsar.pipeline.encoders.base import Encoder, map_frames
from fsar.pipeline.encoders.checkpoint import Checkpoint, known_name, loading, weights_digest
from fsar.pipeline.encoders.model_cache import ModelCache, disk_cached_property
from fsar.pipeline.encoders.preprocessing import preprocess
from fsar.pipeline.kernels import FasterKernels
from fsar.pipeline.settings import DEFAULT_PROMPTS, FeatureSettings


class _PinnedModel(NamedTuple):
    architecture: str
    repository: str
    revision: str
    digest: str


OPENAI = {
    "ViT-B/16": _PinnedModel(
        "ViT-B-16-quickgelu",
        "timm/vit_base_patch16_clip_224.openai",
        "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        "4b8699299b1e8997",
    ),
    "ViT-B/32": _PinnedModel(
        "ViT-B-32-quickgelu",
        "timm/vit_base_patch32_clip_224.openai",
        "a6f597a30f7b82c51704746581f9a4e41421e878",
        "e6d1bd7789aa4519",
    ),
    "RN50": _PinnedModel(
        "RN50-quickgelu",
        "timm/resnet50_clip.openai",
        "ec3d92cf63a5f9d591f0d611b736895966c73076",
        "da0baa37fb2211ee",
    ),
}
"""The papers' models, by their short names."""
REVISIONS = {"timm/ViT-B-16-SigLIP2": "eee10eff6dd8cabae2d7f379d4e8cfcd352030aa"}
"""The presets' other models are pinned too."""
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin")


class ClipEncoder(Encoder):
    """With `clip_tokens`, it also fills the `tokens` layer: the input of the visual tower's last blocks."""

    kind = "clip"
    per_frame = True

    def __init__(self, settings: FeatureSettings) -> None:
        super().__init__(settings)
        short = known_name(settings.clip, OPENAI)
        self._pinned = pinned = OPENAI[short] if short else None
        name = pinned.repository if pinned else settings.clip
        revision = pinned.revision if pinned else REVISIONS.get(name)
        try:
            self._checkpoint = Checkpoint.find(name, "--clip", weight_patterns=_WEIGHTS, revision=revision)
        except UsageError as error:
            raise UsageError(f"{error} OpenAI's models are {', '.join(OPENAI)}.") from None
        self._name = short or self._checkpoint.name
        self.cache = ModelCache(
            self, None if settings.clip_weights or settings.clip_tokens else self._checkpoint
        )

    @classmethod
    def is_default(cls, settings: FeatureSettings) -> bool:
        return True

    @disk_cached_property
    def _config(self) -> dict[str, Any]:
        """The model's `open_clip_config.json`."""
        import open_clip

        if self._pinned:
            return {"model_cfg": open_clip.get_model_config(self._pinned.architecture)}
        config = self._checkpoint.read_json("open_clip_config.json")
        if "trust_remote_code" in str(config):
            raise UsageError(f"{self._name} asks to run code that comes with it. Name another --clip.")
        return config

    @cached_property
    def _source(self) -> str:
        """The model's name in open_clip."""
        return self._pinned.architecture if self._pinned else f"local-dir:{self._checkpoint.folder}"

    @cached_property
    def _weights(self) -> Path:
        if (file := self.settings.clip_weights) and not file.is_file():
            raise FsarError(f"There is no file {file}. Check the path given to --clip-weights.")
        return file or self._checkpoint.weights[0]

    @disk_cached_property
    def _digest(self) -> str:
        return weights_digest(self._weights)

    @cached_property
    def _model(self) -> Any:
        """The model, on the meta device, since random initialisation would take seconds."""
        return self._build("meta")

    def _build(self, device: str) -> Any:
        import open_clip

        _ = self._config
        quiet = logging.root.manager.disable
        logging.disable(logging.WARNING)  # open_clip would warn that it has loaded no weights
        try:
            with loading(self._name, "--clip"), torch.device(device), torch.random.fork_rng(devices=[]):
                return open_clip.create_model(
                    self._source, load_weights=False, pretrained_text=False, device=device
                )
        finally:
            logging.disable(quiet)

    @disk_cached_property
    def _own_preprocessing(self) -> dict[str, Any]:
        own = self._model.visual.preprocess_cfg
        size = own["size"] if isinstance(own["size"], Sequence) else [own["size"]] * 2
        return {key: own[key] for key in ("mean", "std", "interpolation", "resize_mode")} | {"size": size}

    @cached_property
    def _preprocessing(self) -> dict[str, Any]:
        is_papers = "preprocess_cfg" not in self._config or any(
            self._digest == pinned.digest for pinned in OPENAI.values()
        )
        crop = self.settings.clip_crop or ("papers" if is_papers else "model")
        return self._own_preprocessing | ({"resize_mode": "papers"} if crop == "papers" else {})

    def kinds(self) -> tuple[str, ...]:
        return ("clip", "tokens") if self.settings.clip_tokens else ("clip",)

    def layer_shapes(self, kind: str) -> dict[str, tuple[int, ...]]:
        frames = self.settings.frames
        if kind == "clip":
            return {"frames": (frames, self._config["model_cfg"]["embed_dim"])}
        visual = self._model.visual
        if self._tail_prefixes[0] == "layer4.":
            grid = (side // 16 for side in self._own_preprocessing["size"])
            return {"tokens": (frames, visual.layer4[0].conv1.in_channels, *grid)}
        return {"tokens": (frames, *visual.positional_embedding.shape)}

    def record(self) -> dict[str, Any]:
        file = {"file": str(self.settings.clip_weights)} if self.settings.clip_weights else {}
        crop = "papers" if self._preprocessing["resize_mode"] == "papers" else "model"
        named = {"model": self._name, **file, "weights": self._digest}
        return named | {"crop": crop, "preprocessing": self._preprocessing}

    def layer_record(self, kind: str) -> dict[str, Any]:
        if kind == "tokens":
            return self.record() | {
                "blocks": self.settings.clip_tokens,
                "config": self._config["model_cfg"],
            }
        return self.record() | {"prompts": list(self.settings.prompt or DEFAULT_PROMPTS)}

    @cached_property
    def _tail_prefixes(self) -> tuple[str, ...]:
        """The prefixes of the parameter names of the blocks that `clip_tokens` selects, in order."""
        if not (blocks := self.settings.clip_tokens):
            return ()
        import open_clip

        visual = self._model.visual
        is_resnet = isinstance(visual, open_clip.modified_resnet.ModifiedResNet)
        is_vit = isinstance(visual, open_clip.transformer.VisionTransformer) and visual.pool_type == "tok"
        depth = len(visual.transformer.resblocks) if is_vit and visual.attn_pool is None else int(is_resnet)
        if blocks > depth:
            raise UsageError(f"--clip-tokens can be at most {depth} for {self._name}.")
        if is_resnet:
            return ("layer4.", "attnpool.")
        last = [f"transformer.resblocks.{i}." for i in range(depth - blocks, depth)]
        return (*last, "ln_post.", "proj")

    def load(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._hook_output = device, threading.local()
        self.tower = self.cache.tower(self.image_tower, self._preprocessing["size"], device, dtype)

    def _with_weights(self) -> Any:
        """A new copy of the model. Its weights are read from the file only when they are used."""
        import open_clip

        saved = (model := self._build("meta")).state_dict()
        if any(name not in saved and not name.endswith("attn_mask") for name, _ in model.named_buffers()):
            model = self._build("cpu")  # it computes buffers, such as rotary embeddings
        model.load_state_dict = partial(model.load_state_dict, assign=True)
        flags = f"that --clip-weights belongs to {self._name}, or else name its model with --clip"
        with loading(self._weights, flags if self.settings.clip_weights else "--clip"):
            open_clip.load_checkpoint(model, str(self._weights))
        return model.eval().requires_grad_(False)

    def image_tower(self) -> nn.Module:
        tail = self._tail_prefixes
        visual: nn.Module = self._with_weights().visual
        if tail:
            weights, hook_output = visual.state_dict(), self._hook_output
            self._tail_weights = {
                name: x.contiguous() for name, x in weights.items() if name.startswith(tail)
            }
            visual.get_submodule(tail[0].rstrip(".")).register_forward_pre_hook(
                lambda _, inputs: setattr(hook_output, "tokens", inputs[0].half())
            )
        return visual

    def prepare(self, frames: Tensor) -> Tensor:
        return preprocess(frames, **self._preprocessing)

    def encode(self, videos: Tensor) -> dict[str, Tensor]:
        def embed(frames: Tensor) -> dict[str, Tensor]:
            embedded = self.tower(frames)
            pooled = embedded[0] if isinstance(embedded, tuple) else embedded  # CoCa also gives its tokens
            return {"frames": pooled} | (
                {"tokens": vars(self._hook_output).pop("tokens")} if self._tail_prefixes else {}
            )

        parts = map_frames(embed, videos)
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return {name: torch.unflatten(values, 0, videos.shape[:2]) for name, values in joined.items()}

    def constant(self, name: str, classes: Sequence[str]) -> Tensor:
        """`text` is float32 (classes, prompts, D). `tail` is the bytes of a safetensors file.

        The text tower is loaded for each call, since it is seldom needed and can take a gigabyte.
        """
        if name == "tail":
            return torch.frombuffer(bytearray(safetensors.torch.save(self._tail_weights)), dtype=torch.uint8)
        prompts = self.settings.prompt or DEFAULT_PROMPTS
        tokens = self._tokenizer([prompt.replace("{}", each) for each in classes for prompt in prompts])
        model = self._with_weights()
        del model.visual
        tower = getattr(model, "text", model)
        if getattr(tower, "attn_mask", None) is not None:  # attention is causal
            # Tokens after the end of the text cannot affect the result, so they are cut to save time.
            if tower is model and tower.text_pool_type == "argmax":
                tokens = tokens[:, : int(tokens.argmax(1).max()) + 1]
                tower.positional_embedding = nn.Parameter(
                    tower.positional_embedding[: tokens.shape[1]], False
                )
            tower.attn_mask = torch.full([len(tower.positional_embedding)] * 2, -torch.inf).triu(1)
        model.to(self._device, torch.float32)
        with FasterKernels():
            parts = [model.encode_text(batch, normalize=False) for batch in tokens.to(self._device).split(64)]
        return torch.cat(parts).reshape(len(classes), len(prompts), -1)

    @cached_property
    def _tokenizer(self) -> Any:
        import open_clip

        with loading(f"The tokenizer of {self._name}", "--clip"):
            return open_clip.get_tokenizer(self._source)
