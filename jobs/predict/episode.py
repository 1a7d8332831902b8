"""A support set as one episode, in which each class may have its own number of clips."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.stores.schema import LayerName
from fsar.train.data.layer_choice import kind_of, stored_name
from fsar.train.data.points import first_points
from fsar.train.evaluation.scoring import NotFiniteError, embed_batch, widened
from fsar.train.heads.base import Embedding, Head
from fsar.train.machine import Machine

ONE_AT_A_TIME = 100
"""Past this many clips, several recordings are left out at a time, in down to 10 folds, to bound the time."""


class Episode:
    """Add the support clips in batches, and call `finish`. `text` (N, P, D) has the classes' prompts."""

    def __init__(self, head: Head, machine: Machine, classes: Sequence[str], text: Tensor | None) -> None:
        self.classes = list(classes)
        self._head, self._machine = head.eval(), machine
        self._text = None if text is None else machine.send(text.float())
        self._members: list[list[int]] = [[] for _ in classes]
        self._parts: list[tuple[Embedding, Embedding]] = []

    def add(self, clips: Sequence[VideoFeatures], labels: Sequence[int]) -> None:
        for clip, label in enumerate(labels, sum(map(len, self._members))):
            self._members[label].append(clip)
        self._parts.append(self._embed(clips, labels))

    def finish(self) -> None:
        self._support, self._as_queries = (
            {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
            for parts in zip(*self._parts, strict=True)
        )
        self._parts.clear()
        self._prototypes = [self._prototype(members) for members in self._members]

    def probabilities(self, clips: Sequence[VideoFeatures]) -> Tensor:
        """(Q, N) for Q queries."""
        return self._score(self._prototypes, self._embed(clips, [0] * len(clips))[1])

    def left_out(self, recordings: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Clips with their probabilities (N,) in an episode without any clip of their recording.

        `recordings` (V,) number the groups. A class that has only that recording keeps it, and its clips are
        not tested. A head sees the support set only as prototypes, so whatever it works out from the whole
        set lacks the clips too.
        """
        folds = max(10, ONE_AT_A_TIME**2 // len(recordings))
        fold_of = {recording: n % folds for n, recording in enumerate(dict.fromkeys(recordings))}
        leaving: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for label, members in enumerate(self._members):
            for clip in members:
                leaving[fold_of[recordings[clip]]][label].append(clip)
        for by_class in leaving.values():
            prototypes, tested = list(self._prototypes), []
            for label, gone in by_class.items():
                if rest := sorted({*self._members[label]} - {*gone}):
                    prototypes[label] = self._prototype(rest)
                    tested += gone
            if tested:
                queries = {name: values[tested] for name, values in self._as_queries.items()}
                yield from zip(tested, self._score(prototypes, queries), strict=True)

    @torch.no_grad()
    def _embed(self, clips: Sequence[VideoFeatures], labels: Sequence[int]) -> tuple[Embedding, Embedding]:
        """The clips as supports and as queries, exactly as evaluation gives them to the head."""
        head, machine = self._head, self._machine
        arrays = {
            name: np.stack([clip[LayerName(kind_of(name))][stored_name(name)] for clip in clips])
            for name in head.reads(head.settings)
            if name != "text"
        }
        features = {name: machine.send(torch.from_numpy(values)) for name, values in arrays.items()}
        features = first_points(features, getattr(head.settings, "points", None))
        with machine.session():
            return embed_batch(
                head, machine, features, None if self._text is None else self._text[list(labels)]
            )

    @torch.no_grad()
    def _prototype(self, clips: list[int]) -> Embedding:
        with self._machine.autocast():
            joined = self._head.prototypes({name: x[clips][None, None] for name, x in self._support.items()})
        return {name: values[0, 0] for name, values in widened(joined).items()}

    @torch.no_grad()
    def _score(self, prototypes: Sequence[Embedding], queries: Embedding) -> Tensor:
        """Probabilities (Q, N), in float64 and so on the CPU: Apple's GPUs have no such type."""
        logits = self._head.score(
            {name: _stacked([each[name] for each in prototypes])[None] for name in prototypes[0]},
            {name: values[None] for name, values in queries.items()},
            None if self._text is None else self._text[None],
        )
        probabilities = logits[0].cpu().double().softmax(-1)
        if not probabilities.isfinite().all():
            raise NotFiniteError("The head gave scores that are not finite. Check the run, or leave it out.")
        return probabilities


def _stacked(prototypes: list[Tensor]) -> Tensor:
    """Where a head keeps each support, classes with fewer supports are padded with zeros."""
    return pad_sequence(prototypes, batch_first=True) if prototypes[0].ndim else torch.stack(prototypes)
