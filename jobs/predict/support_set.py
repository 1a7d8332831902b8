"""Score queries against a fixed support set, in which each class may have a different number of clips."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.results import Scores
from fsar.stores.schema import LayerName
from fsar.train.data.layer_choice import kind_of, stored_name
from fsar.train.data.points import first_points
from fsar.train.evaluation.scoring import NotFiniteError, embed_batch, to_float32
from fsar.train.heads.base import Embedding, Head
from fsar.train.machine import Machine
from fsar.train.run_files import pack_tensors

MAX_CLIPS_FOR_LEAVE_ONE_OUT = 100
"""With more clips, k-fold cross-validation (at least 10 folds) is used instead, to limit the time."""


class SupportSet:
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

    def score(self, clips: Sequence[VideoFeatures]) -> Scores:
        probabilities = self._score(self._prototypes, self._embed(clips, [0] * len(clips))[1])
        return Scores(probabilities, torch.full_like(probabilities[:, 0], -torch.inf))

    def digest(self, layers: object) -> str:
        text = {} if self._text is None else {"text": self._text}
        tensors = {**self._head.state_dict(), **self._support, **text}
        notes = {"classes": self.classes, "members": self._members, "layers": layers}
        return hashlib.sha256(pack_tensors(tensors, notes)).hexdigest()

    def leave_one_out(self, recordings: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Yield each clip's index and probabilities (N,), scored without any clip of its recording.

        `recordings` (V,) has each clip's recording id. A class with only one recording keeps its clips, and
        they are not tested. A head sees the support set only through the prototypes, so its statistics of
        the whole set also exclude the held-out clips.
        """
        folds = max(10, MAX_CLIPS_FOR_LEAVE_ONE_OUT**2 // len(recordings))
        fold_of = {recording: n % folds for n, recording in enumerate(dict.fromkeys(recordings))}
        held_out: defaultdict[int, defaultdict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        for label, members in enumerate(self._members):
            for clip in members:
                held_out[fold_of[recordings[clip]]][label].append(clip)
        for by_class in held_out.values():
            prototypes, tested = list(self._prototypes), []
            for label, removed in by_class.items():
                if rest := sorted({*self._members[label]} - {*removed}):
                    prototypes[label] = self._prototype(rest)
                    tested += removed
            if tested:
                queries = {name: values[tested] for name, values in self._as_queries.items()}
                yield from zip(tested, self._score(prototypes, queries), strict=True)

    @torch.no_grad()
    def _embed(self, clips: Sequence[VideoFeatures], labels: Sequence[int]) -> tuple[Embedding, Embedding]:
        """Embed the clips both as supports and as queries, exactly as evaluation does."""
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
        return {name: values[0, 0] for name, values in to_float32(joined).items()}

    @torch.no_grad()
    def _score(self, prototypes: Sequence[Embedding], queries: Embedding) -> Tensor:
        """Return probabilities (Q, N) in float64. This uses the CPU, since Apple's GPUs have no float64."""
        logits = self._head.score(
            {name: _pad_and_stack([each[name] for each in prototypes])[None] for name in prototypes[0]},
            {name: values[None] for name, values in queries.items()},
            None if self._text is None else self._text[None],
        )
        probabilities = logits[0].cpu().double().softmax(-1)
        if not probabilities.isfinite().all():
            raise NotFiniteError("The head gave scores that are not finite. Check the run, or leave it out.")
        return probabilities


def _pad_and_stack(prototypes: list[Tensor]) -> Tensor:
    """Stack the prototypes. If a head keeps every support, smaller classes are padded with zeros."""
    return pad_sequence(prototypes, batch_first=True) if prototypes[0].ndim else torch.stack(prototypes)
