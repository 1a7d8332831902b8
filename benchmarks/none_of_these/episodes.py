"""Episodes with queries of their classes, of other classes of the same data set, and of other data sets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from benchmarks.accuracy.episode_kinds import is_whole
from fsar.jobs.predict.none.statistics import Examples
from fsar.jobs.predict.none.vectors import VECTORS, clip_vectors, compare, with_rivals
from fsar.pipeline.datasets import words
from fsar.stores.cache import Cache
from fsar.train.data.layer_choice import Layers
from fsar.train.data.loader import VideoLoader, pool_of, text_of
from fsar.train.heads.base import Embedding
from fsar.train.heads.fused.evidence import evidence
from fsar.train.heads.fused.similarities import COMPARED, SimilarityTable
from fsar.train.heads.fused.weighting import CueWeights, adapted_logits
from fsar.train.machine import Machine, MachineSettings

RIGHT, SAME_SET, OTHER_SET, WRONG = range(4)
"""The kinds of query. The first and the last are of the classes, by whether a forced choice is right."""
QUERIES = 10
"""An episode has this many queries of its classes, and as many of each unrelated kind."""
NONE_EXAMPLES = 10
_RECORDING = re.compile(r"/(person\d+)$|/(.+)_[a-z]_[cn]m_np\d")
"""Finds Weizmann's person, or HMDB51's source video, in an id."""


class Shape(NamedTuple):
    ways: int
    shots: int
    names: bool = True
    none: bool = False
    """With examples of "none", from the same set's other classes."""


class Batch(NamedTuple):
    statistics: dict[str, Tensor]
    kinds: Tensor


@dataclass(frozen=True)
class ClipClass:
    dataset: str
    name: str
    split: str
    """`all` in a data set that has only test classes."""
    rows: NDArray[np.int64]


@dataclass(frozen=True)
class Clips:
    """The clips of several data sets under one image-text model, compared with each other."""

    classes: Sequence[ClipClass]
    recordings: NDArray[np.int64]
    vectors: Embedding
    cosines: Tensor
    text: Tensor

    @classmethod
    def of(cls, caches: Sequence[tuple[Cache, Layers]], rivals: Tensor) -> Self:
        classes, texts, batches = [], [], []
        recordings: list[str] = []
        arrays = ("patches", "tracks", "visible", "flow", "frames")
        for cache, layers in caches:
            for split in ["test"] if is_whole(cache) else ["train", "val", "test"]:
                pool, name = pool_of(cache, split, layers.values()), str(cache.location)
                rows = np.split(len(recordings) + np.arange(len(pool)), pool.counts.cumsum()[:-1])
                split_name = "all" if is_whole(cache) else split
                classes += [
                    ClipClass(name, c, split_name, r) for c, r in zip(pool.classes, rows, strict=True)
                ]
                recordings += [name + (m[0] if (m := _RECORDING.search(i)) else i) for i in pool.ids]
                texts.append(text_of(cache, layers["clip"], pool.classes))
                loader = VideoLoader(cache, layers, arrays, pool, Machine.pick(MachineSettings(device="cpu")))
                batches += map(clip_vectors, loader.in_order())
        text = torch.cat(texts).float()
        joined = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        vectors = with_rivals(joined, rivals, text[:, 0])
        numbers = np.unique(recordings, return_inverse=True)[1]
        return cls(classes, numbers, vectors, compare(vectors, vectors), text)

    def in_one_place(self, dataset: str, rng: np.random.Generator) -> Self:
        """As if a fixed camera had filmed the data set: looks differ less, and partly by who of ten acts."""
        rows = np.concatenate([each.rows for each in self.classes if each.dataset == dataset])
        people, cosines = rng.choice(rng.choice(rows, 10), len(rows)), self.cosines.clone()
        for name, kept in {"clip": 0.3, "dino": 0.45, "scene": 0.1, "profile": 0.5}.items():
            table = cosines[VECTORS.index(name)]
            mixed = table[rows][:, rows].lerp(table[people][:, people], 0.4)
            table[rows[:, None], rows] = 1 - kept * (1 - mixed)
        return replace(self, cosines=cosines)

    @cached_property
    def _table(self) -> SimilarityTable:
        return replace(SimilarityTable.of(self.vectors, self.text), cosines=self.cosines[: len(COMPARED)])

    def draw(
        self, own: list[int], others: list[int], shape: Shape, count: int, rng: np.random.Generator
    ) -> Batch:
        """Episodes of the classes `own`. `others` are the unrelated classes, of this and other data sets."""
        drawn = zip(*(self._episode(own, others, shape, rng) for _ in range(count)), strict=True)
        classes, supports, queries, kinds = (torch.from_numpy(np.stack(each)) for each in drawn)
        sizes = [shape.shots] * shape.ways + [NONE_EXAMPLES] * shape.none
        members = torch.eye(len(sizes)).repeat_interleave(torch.tensor(sizes), 0).repeat(count, 1, 1)
        named = slice(shape.ways * shape.shots)
        episodes = self._table.episodes(supports[:, named], queries, members[:, named, : shape.ways], classes)
        found = evidence(episodes if shape.names else replace(episodes, names=None))
        best = adapted_logits(found, CueWeights()(found)).argmax(2)
        kinds[(kinds == RIGHT) & (best != torch.arange(3 * QUERIES) % shape.ways)] = WRONG

        def vectors(rows: Tensor) -> Embedding:
            names = {"names": self.vectors["names"][rows[..., None], classes[:, None]]} if shape.names else {}
            return {name: self.vectors[name][rows] for name in ("spread", "rivals")} | names

        def cosines(rows: Tensor) -> Tensor:
            return self.cosines[:, rows[..., None], supports[:, None]].transpose(0, 1)

        examples = Examples(
            cosines=cosines(supports),
            members=members,
            recordings=torch.from_numpy(self.recordings)[supports],
            vectors=vectors(supports),
            has_all_cues=True,
            has_none=shape.none,
        )
        statistics = examples.statistics(cosines(queries), vectors(queries), best)
        return Batch({name: values.flatten() for name, values in statistics.items()}, kinds.flatten())

    def _episode(
        self, own: list[int], others: list[int], shape: Shape, rng: np.random.Generator
    ) -> list[NDArray[np.int64]]:
        """The classes, supports, queries and kinds of query. No query shares a recording with a support."""
        chosen = rng.permutation(own)[: shape.ways]
        # Four in ten of the recordings are kept for the queries, so the same people give all the supports.
        order = rng.random(self.recordings.max() + 1)[self.recordings]
        supports, rests = zip(*(self._split(self.classes[c].rows, order, shape.shots, rng) for c in chosen))  # noqa: B905
        # An unrelated class may not share a word with a chosen one: both data sets may have `walk`.
        dataset, used = self.classes[own[0]].dataset, {w for c in chosen for w in self._words(c)}
        near = [c for c in others if self.classes[c].dataset == dataset and c not in chosen]
        far = [c for c in others if self.classes[c].dataset != dataset]
        far = [c for c in far if not used & self._words(c)] or far
        near_rows, far_rows = (
            np.concatenate([self.classes[c].rows for c in each]) for each in (near or far, far)
        )
        if shape.none:
            none, near_rows = self._split(near_rows, order, NONE_EXAMPLES, rng)
            supports += (none,)
        near_rows = near_rows[~np.isin(self.recordings[near_rows], self.recordings[np.concatenate(supports)])]
        sets = np.array([self.classes[c].dataset for c in far]).repeat(
            [len(self.classes[c].rows) for c in far]
        )
        _, which, sizes = np.unique(sets, return_inverse=True, return_counts=True)
        queries = [
            [rng.choice(rests[n % shape.ways]) for n in range(QUERIES)],
            rng.choice(near_rows, QUERIES),
            rng.choice(far_rows, QUERIES, p=1 / (sizes[which] * len(sizes))),
        ]
        kinds = np.repeat([RIGHT, SAME_SET if near else OTHER_SET, OTHER_SET], QUERIES)
        return [chosen, np.concatenate(supports), np.concatenate(queries), kinds]

    def _split(
        self, rows: NDArray[np.int64], order: NDArray[np.float64], shots: int, rng: np.random.Generator
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Draw supports from the rows that come first in `order`. Return them, and the other recordings."""
        places = np.unique(order[rows])
        early = order[rows] <= places[max(int(0.6 * len(places)) - 1, 0)]
        return np.resize(rng.permutation(rows[early]), shots), rows[~early]

    def _words(self, index: int) -> set[str]:
        return {word for word in words(self.classes[index].name).split() if len(word) > 2}
