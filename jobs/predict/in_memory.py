"""A few clips in memory, read as a cache is, so that a head gets them exactly as in evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.stores.cache import Cache, Rows
from fsar.stores.location import Folder
from fsar.stores.manifest import ActionClass, Layer, Manifest
from fsar.stores.schema import LayerName


class InMemoryCache(Cache):
    """Has a layer of each kind that `features` computes, and a row for each of `clips`."""

    def __init__(
        self,
        features: VideoFeatureExtractor,
        classes: Sequence[str],
        text: NDArray[Any] | None,
        clips: Sequence[VideoFeatures] = (),
    ) -> None:
        manifest = Manifest(
            classes=[ActionClass(name=name, prompt="") for name in classes],
            layers={
                kind: Layer(path=kind, settings=record, arrays=features.spec.arrays(kind))
                for kind, record in features.records.items()
            },
        )
        super().__init__(Folder(Path()), manifest)
        self._features, self._text, self._clips = features, text, clips

    def holding(self, clips: Sequence[VideoFeatures]) -> "InMemoryCache":
        return InMemoryCache(self._features, self.classes, self._text, clips)

    def stored(self, layer: str, array: str, rows: Rows, out: NDArray[Any] | None = None) -> NDArray[Any]:
        return np.stack([self._clips[row][LayerName(layer)][array] for row in map(int, rows)], out=out)

    def constant(self, layer: str, name: str) -> NDArray[Any]:
        assert name == "text"
        assert self._text is not None
        return self._text
