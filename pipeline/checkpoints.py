"""Find the backbones' weights and sizes, by name or in a user's folder, without loading a model."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fsar.errors import FsarError, UsageError
from fsar.stores.fingerprint import file_digest

_DINO = {  # revision, width
    "facebook/dinov2-small": ("ed25f3a31f01632728cabb09d1542f84ab7b0056", 384),
    "facebook/dinov2-base": ("f9e44c814b77203eaa57a6bdbbd535f21ede1415", 768),
}
_CLIP: dict[
    str, tuple[str, str, int, dict[str, Any]]
] = {  # repository, revision, embedding width, visual tower
    "ViT-B/16": (
        "timm/vit_base_patch16_clip_224.openai",
        "977e3dd0ec55ab8da155f2fbeb6b5f54948b6e3d",
        512,
        {"layers": 12, "width": 768, "patch_size": 16},
    ),
    "ViT-B/32": (
        "timm/vit_base_patch32_clip_224.openai",
        "a6f597a30f7b82c51704746581f9a4e41421e878",
        512,
        {"layers": 12, "width": 768, "patch_size": 32},
    ),
    "RN50": (
        "timm/resnet50_clip.openai",
        "ec3d92cf63a5f9d591f0d611b736895966c73076",
        1024,
        {"layers": [3, 4, 6, 3], "width": 64, "patch_size": None},
    ),
}
CLIP_MEAN, CLIP_DEVIATION = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_CLIP_TEXT = {"context_length": 77, "vocab_size": 49408, "width": 512, "heads": 8, "layers": 12}


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    name: str
    """A known name or an absolute folder: what finds this checkpoint again."""
    config: Mapping[str, Any]
    flag: str
    files: tuple[str, ...]
    """What must be at hand, the weights last: absolute paths, or with `hub` the names in that repository."""
    hub: tuple[str, str] | None = None

    def fetch(self) -> Path:
        """The weights file, downloaded on first use. A pinned revision needs no network after that."""
        if self.hub is None:
            for file in self.files:
                if not Path(file).is_file():
                    raise FsarError(f"There is no file {file}. Check the path given to {self.flag}.")
            return Path(self.files[-1])
        from huggingface_hub import hf_hub_download

        repository, revision = self.hub
        try:
            return [Path(hf_hub_download(repository, file, revision=revision)) for file in self.files][-1]
        except OSError as error:
            raise FsarError(
                f"The weights of {self.name} could not be downloaded from huggingface.co/{repository} "
                f"({type(error).__name__}). Connect to the network once, or download that repository "
                f"elsewhere and give its folder as {self.flag} DIR."
            ) from error

    @cached_property
    def digest(self) -> str:
        return weights_digest(self.fetch())


def weights_digest(path: Path) -> str:
    """The revision of a weights file: the start of its SHA-256."""
    stored = path.resolve()
    named_by_hash = stored.parent.name == "blobs" and re.fullmatch(
        "[0-9a-f]{64}", stored.name
    )  # the hub's cache
    return (stored.name if named_by_hash else file_digest(path))[:16]


def find_dino(name: str) -> Checkpoint:
    files = ("config.json", "model.safetensors")
    if known := _known(name, _DINO):
        revision, width = _DINO[known]
        return Checkpoint(
            name=known, config={"hidden_size": width}, flag="--dino", files=files, hub=(known, revision)
        )
    folder, config = _folder(name, files[0], "--dino", _DINO)
    if (config.get("model_type"), config.get("patch_size")) != ("dinov2", 14) or "hidden_size" not in config:
        raise UsageError(
            f"{folder / files[0]} does not describe a DINOv2 with patches of 14 pixels and a hidden_size, "
            "which --dino must name."
        )
    return Checkpoint(
        name=str(folder), config=config, flag="--dino", files=tuple(str(folder / f) for f in files)
    )


def find_clip(name: str, weights: Path | None = None) -> Checkpoint:
    file, hub = "open_clip_model.safetensors", None
    if known := _known(name, _CLIP):
        repository, revision, width, tower = _CLIP[known]
        name, hub = known, (repository, revision)
        config = {
            "embed_dim": width,
            "quick_gelu": True,  # OpenAI's weights load without it too, and give worse features
            "vision_cfg": {"image_size": 224, **tower},
            "text_cfg": _CLIP_TEXT,
        }
    else:
        folder, document = _folder(name, "open_clip_config.json", "--clip", _CLIP)
        name, file, config = str(folder), str(folder / file), _clip_config(folder, document)
    if weights:
        return Checkpoint(name=name, config=config, flag="--clip-weights", files=(str(weights),))
    return Checkpoint(name=name, config=config, flag="--clip", files=(file,), hub=hub)


def _clip_config(folder: Path, document: Mapping[str, Any]) -> dict[str, Any]:
    """The model's part of an `open_clip_config.json`, if its frames are prepared as we prepare them."""
    match document.get("model_cfg"):
        case {
            "embed_dim": int(),
            "vision_cfg": {"image_size": 224, "width": int()} as tower,
            "text_cfg": {},
        } if isinstance(tower.get("layers"), list) or ("layers" in tower and tower.get("patch_size")):
            pass
        case _:
            raise UsageError(
                f"{folder} is not a CLIP ViT or ResNet for 224 pixels, which --clip must name: its model_cfg "
                "needs embed_dim, text_cfg, and vision_cfg with image_size, layers, width and patch_size."
            )
    given = document.get("preprocess_cfg") or {}
    for key, ours in (("mean", CLIP_MEAN), ("std", CLIP_DEVIATION)):
        if not np.allclose(given.get(key, ours), ours, atol=1e-3):
            raise UsageError(
                f"The CLIP in {folder} takes pixels with the {key} {given[key]}, and fsar prepares them as "
                "for OpenAI's. Name a --clip that was trained so."
            )
    return dict(document["model_cfg"])


def _known(name: str, table: Mapping[str, object]) -> str | None:
    """The table's spelling of a name such as `vit-b-16` or `dinov2-small`."""

    def plain(text: str) -> str:
        return re.sub(r"^facebook/|-quickgelu$|[-/]", "", text.lower())

    return None if name.startswith(("/", ".")) else {plain(key): key for key in table}.get(plain(name))


def _folder(name: str, file: str, flag: str, table: Mapping[str, object]) -> tuple[Path, dict[str, Any]]:
    folder = Path(name).expanduser().absolute()
    try:
        return folder, dict(json.loads((folder / file).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(
            f"{flag} is {name!r}, which is none of {', '.join(table)}, nor a folder with a sound {file}."
        ) from error
