"""A support set as one episode, in which each class may have its own number of clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fsar.jobs.lanes import Result
from fsar.jobs.predict.features import groups
from fsar.jobs.predict.held import HeldCache
from fsar.train.episodes import Pool
from fsar.train.heads.base import Embedding, Head
from fsar.train.model import Model
from fsar.train.scoring import Embedded, NotFiniteError, embed, widened


def embed_clips(model: Model, clips: Sequence[Result], labels: Sequence[str]) -> Embedded:
    """Run the head over clips, which are in the order of their `labels`, as evaluation does."""
    assert isinstance(model.cache, HeldCache)
    videos = ((label, f"{row:09}", row) for row, label in enumerate(labels))
    pool = Pool.of("support", videos, model.cache.classes)
    with model.machine.session():
        return embed(model.head, replace(model, cache=model.cache.holding(clips)).videos(pool))


class Episode:
    """V support clips of N classes, embedded in `parts`. `labels` (V,) index the classes."""

    @torch.no_grad()
    def __init__(self, model: Model, parts: Sequence[Embedded], labels: Sequence[int]) -> None:
        self.model, self.classes = model, model.cache.classes
        self._support = _joined([part.support for part in parts])
        self._as_queries = _joined([part.query for part in parts])
        self._text = parts[0].text
        self._members: list[list[int]] = [[] for _ in self.classes]
        for clip, label in enumerate(labels):
            self._members[label].append(clip)
        self._prototypes = _joined([self._prototype(members) for members in self._members])

    def probabilities(self, clips: Sequence[Result]) -> Tensor:
        """(Q, N) for Q queries."""
        queries = embed_clips(self.model, clips, self.classes[:1] * len(clips)).query
        return self._score(_batched(self._prototypes), _batched(queries))[0]

    def left_out(self, contents: Sequence[str]) -> Iterator[tuple[int, Tensor]]:
        """Clips with their probabilities (N,) in an episode without them, nor any copy in their class.

        Copies have equal `contents` (V,). A head sees the support set only as prototypes, so whatever it
        works out from the whole set lacks the clip too.
        """
        size = max(1, self.model.machine.batch_bytes // sum(v.nbytes for v in self._prototypes.values()))
        for label in range(len(self.classes)):
            for batch in groups(self._without_each(label, contents), size):
                clips = [clip for clip, _ in batch]
                prototypes = _joined([_batched(self._prototypes)] * len(batch))
                for name, values in _joined([reduced for _, reduced in batch]).items():
                    prototypes[name][:, label] = values
                queries = {name: values[clips, None] for name, values in self._as_queries.items()}
                yield from zip(clips, self._score(prototypes, queries)[:, 0], strict=True)

    def _without_each(self, label: int, contents: Sequence[str]) -> Iterator[tuple[int, Embedding]]:
        members = self._members[label]
        copies: defaultdict[str, list[int]] = defaultdict(list)
        for clip in members:
            copies[contents[clip]].append(clip)
        if len(copies) < 2:
            return
        is_mean = type(self.model.head).prototypes is Head.prototypes
        sums = {name: _sum(values, members) for name, values in self._support.items()}
        for gone in copies.values():
            if is_mean:  # which keeps the time linear in the class's clips
                reduced = {
                    name: ((sums[name] - _sum(values, gone)) / (len(members) - len(gone))).to(values)
                    for name, values in self._support.items()
                }
            else:
                reduced = self._prototype([clip for clip in members if clip not in gone])
            yield from ((clip, reduced) for clip in gone)

    @torch.no_grad()
    def _prototype(self, clips: list[int]) -> Embedding:
        """(1, ...)."""
        with self.model.machine.autocast():
            joined = self.model.head.prototypes({n: v[clips][None, None] for n, v in self._support.items()})
        return {name: values[0] for name, values in widened(joined).items()}

    @torch.no_grad()
    def _score(self, prototypes: Embedding, queries: Embedding) -> Tensor:
        """Probabilities (E, Q, N) on the CPU, of prototypes (E, N, ...) and queries (E, Q, ...)."""
        episodes = len(next(iter(queries.values())))
        text = None if self._text is None else self._text.repeat(episodes, 1, 1, 1)
        probabilities = self.model.head.score(prototypes, queries, text).cpu().double().softmax(-1)
        if not probabilities.isfinite().all():
            raise NotFiniteError("The head gave scores that are not finite. Check the run, or leave it out.")
        return probabilities


def _joined(parts: Sequence[Embedding]) -> Embedding:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _batched(embedding: Embedding) -> Embedding:
    return {name: values[None] for name, values in embedding.items()}


def _sum(values: Tensor, clips: list[int]) -> Tensor:
    return values[clips].sum(0, keepdim=True, dtype=torch.float64)
