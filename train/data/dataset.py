"""A cache as a torch `Dataset`, for your own training loop."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from fsar.errors import UsageError
from fsar.stores.cache import Cache, open_cache
from fsar.stores.listing import SPLITS
from fsar.train.data.layer_choice import choose_layers, kind_of, stored_name
from fsar.train.data.loader import pool_of, text_of
from fsar.train.settings.parsing import check_name

ARRAYS = ("patches", "tracks", "visible", "cluster", "frames", "flow", "tokens", "seed_frame")


class CacheDataset(Dataset[dict[str, Tensor]]):
    """The videos of a split that evaluation uses, in order of class and id. Failed ones are left out.

    An item has `label`, an index into `classes`, and each of `arrays` as stored: `patches` (T, H, W, C),
    `tracks` (T, M, 2), `visible` (T, M), `cluster` (M,), `frames` (T, D) and `tokens` (T, ...). Arrays of
    other layers are named KIND/ARRAY, such as `video/tokens`.
    """

    def __init__(
        self,
        cache: Cache | str | Path,
        split: str = "train",
        arrays: str | Iterable[str] = ARRAYS[:5],
        *,
        variant: str | None = None,
    ) -> None:
        check_name(split, SPLITS, "a split")
        self.arrays = (arrays,) if isinstance(arrays, str) else tuple(arrays)
        for name in self.arrays:
            check_name(name, [name] if "/" in name else ARRAYS, "an array with a row for each video")
        self.cache = cache if isinstance(cache, Cache) else open_cache(cache)
        self._layers = choose_layers(self.cache, {kind_of(name): {} for name in self.arrays}, variant)
        pool = pool_of(self.cache, split, self._layers.values())
        if not len(pool):
            raise UsageError(
                f"{self.cache.location} has no usable video in the {split} split. `fsar info` shows what it "
                "holds."
            )
        self.classes: list[str] = list(pool.classes)
        self.ids: list[str] = list(pool.ids)
        self.labels: Tensor = torch.from_numpy(pool.labels)
        self._rows = pool.rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        rows = np.array([self._rows[index]])
        values = {
            name: self.cache.read(self._layers[kind_of(name)], stored_name(name), rows)[0]
            for name in self.arrays
        }
        label = self.labels[index].clone()  # a tensor view would send all labels to the main process
        return {name: torch.from_numpy(value) for name, value in values.items()} | {"label": label}

    def text(self) -> Tensor:
        """CLIP's embeddings (classes, P, D) of the names of `classes`, in P prompts each."""
        layer = self._layers.get("clip") or choose_layers(self.cache, {"clip": {}})["clip"]
        return text_of(self.cache, layer, self.classes)
