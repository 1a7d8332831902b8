"""A support set as one episode, in which each class may have its own number of clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.features import groups
from fsar.jobs.predict.in_memory import InMemoryCache
from fsar.train.data.episodes import EpisodePool
from fsar.train.evaluation.scoring import Embedded, NotFiniteError, embed, widened
from fsar.train.heads.base import Embedding, Head
from fsar.train.model import Model


def embed_clips(model: Model, clips: Sequence[VideoFeatures], labels: Sequence[str]) -> Embedded:
    """Run the head over clips, which are in the order of their `labels`, as evaluation does."""
    assert isinstance(model.cache, InMemoryCache)
    videos = ((label, f"{row:09}", row) for row, label in enumerate(labels))
    pool = EpisodePool.of("support", videos, model.cache.classes)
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

    def probabilities(self, clips: Sequence[VideoFeatures]) -> Tensor:
        """(Q, N) for Q queries."""
        queries = embed_clips(self.model, clips, self.classes[:1] * len(clips)).query
        return self._score(_batched(self._prototypes), _batched(queries))[0]

    def left_out(self, recordings: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Clips with their probabilities (N,) in an episode without any clip of their recording.

        `recordings` (V,) number the groups. A class that has only that recording keeps it, and its clips are
        not tested. A head sees the support set only as prototypes, so whatever it works out from the whole
        set lacks the clips too.
        """
        size = max(1, self.model.machine.batch_bytes // sum(v.nbytes for v in self._prototypes.values()))
        for batch in groups(self._without_each(recordings), size):
            clips = [clip for clip, _ in batch]
            prototypes = _joined([_batched(self._prototypes)] * len(batch))
            for episode, (_, reduced) in enumerate(batch):
                for label, prototype in reduced.items():
                    for name, values in prototype.items():
                        prototypes[name][episode, label].copy_(values[0])
            queries = {name: values[clips, None] for name, values in self._as_queries.items()}
            yield from zip(clips, self._score(prototypes, queries)[:, 0], strict=True)

    def _without_each(self, recordings: Sequence[int]) -> Iterator[tuple[int, dict[int, Embedding]]]:
        """Each clip that can be tested, with the prototypes, by class, that change without its recording."""
        leaving: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for label, members in enumerate(self._members):
            for clip in members:
                leaving[recordings[clip]][label].append(clip)
        is_mean = type(self.model.head).prototypes is Head.prototypes
        sums = [self._sum(members) for members in self._members] if is_mean else []

        def without(label: int, gone: list[int]) -> Embedding:
            members = self._members[label]
            if not is_mean:
                return self._prototype(sorted({*members} - {*gone}))
            return {  # which keeps the time linear in the class's clips
                name: ((sums[label][name] - values) / (len(members) - len(gone))).to(
                    self._support[name].dtype
                )
                for name, values in self._sum(gone).items()
            }

        for by_class in leaving.values():
            reduced = {n: without(n, gone) for n, gone in by_class.items() if gone != self._members[n]}
            yield from ((clip, reduced) for label in reduced for clip in by_class[label])

    def _sum(self, clips: list[int]) -> Embedding:
        """(1, ...) in float64, and so on the CPU: Apple's GPUs have no such type."""
        return {n: v[clips].cpu().sum(0, keepdim=True, dtype=torch.float64) for n, v in self._support.items()}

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
