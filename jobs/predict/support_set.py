"""The embedded examples, of which each class may have a different number."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.none.rule import NoneRule
from fsar.jobs.predict.results import Scores
from fsar.jobs.predict.scorer import Scorer, embed, rule_vectors
from fsar.train.evaluation.scoring import to_float32
from fsar.train.heads.base import Embedding, Head
from fsar.train.machine import Machine

MAX_CLIPS_FOR_LEAVE_ONE_OUT = 100
"""With more clips, k-fold cross-validation (at least 10 folds) is used instead, to limit the time."""


class SupportSet:
    """Add the clips in batches, and call `finish`. The label N, after the N classes, means "none".

    `text` (N, P, D) has the classes' prompts for the head, and `rule_text` is as in `NoneRule`.
    """

    def __init__(
        self, head: Head, machine: Machine, classes: Sequence[str], text: Tensor | None, rule_text: Embedding
    ) -> None:
        self.classes = list(classes)
        self._head, self._machine, self._rule_text = head.eval(), machine, rule_text
        self._text = None if text is None else machine.send(text.float())
        self._members: list[list[int]] = [[] for _ in range(len(classes) + 1)]
        self._parts: list[tuple[Embedding, Embedding]] = []

    def empty(self) -> "SupportSet":
        """Return a support set of the same classes that has no clips yet."""
        return SupportSet(self._head, self._machine, self.classes, self._text, self._rule_text)

    def add(self, clips: Sequence[VideoFeatures], labels: Sequence[int]) -> None:
        for clip, label in enumerate(labels, sum(map(len, self._members))):
            self._members[label].append(clip)
        # The head has no prototype of "none", so those clips may take any prompt.
        text = None if self._text is None else self._text[[label % len(self.classes) for label in labels]]
        self._parts.append(embed(self._head, self._machine, clips, text))

    def finish(self, recordings: Sequence[int]) -> Scorer:
        """`recordings` has each clip's recording id."""
        self._support, self._as_queries = (
            {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
            for parts in zip(*self._parts, strict=True)
        )
        self._parts.clear()
        self.recordings = recordings
        return self._scorer(self._members)

    def leave_one_out(self, *, always_label: bool) -> Iterator[tuple[list[int], Scores]]:
        """Yield the indices of clips and their scores, from a scorer that has no clip of their recordings.

        The rule for "none of these" is made again too. A class with only one recording keeps its clips, and
        they are not tested.
        """
        folds = max(10, MAX_CLIPS_FOR_LEAVE_ONE_OUT**2 // len(self.recordings))
        fold_of = {recording: n % folds for n, recording in enumerate(dict.fromkeys(self.recordings))}
        for fold in sorted(set(fold_of.values())):
            kept = [[i for i in clips if fold_of[self.recordings[i]] != fold] for clips in self._members]
            needed = len(self.classes) if len(self.classes) > 1 else 2  # one class needs its "none"
            kept[:needed] = [rest or clips for rest, clips in zip(kept[:needed], self._members, strict=False)]
            if tested := sorted({*range(len(self.recordings))}.difference(*kept)):
                queries = {name: values[tested] for name, values in self._as_queries.items()}
                yield tested, self._scorer(kept).score(queries, always_label=always_label)

    def _scorer(self, members: list[list[int]]) -> Scorer:
        each = [self._prototype(clips) for clips in members[:-1]]
        vectors = {name: x.half() for name, x in rule_vectors(self._as_queries).items()}
        return Scorer(
            head=self._head,
            machine=self._machine,
            classes=self.classes,
            prototypes={name: _pad_and_stack([prototype[name] for prototype in each]) for name in each[0]},
            text=self._text,
            rule=NoneRule.of(
                vectors | {"recordings": torch.tensor(self.recordings)}, members, self._rule_text
            ),
        )

    @torch.no_grad()
    def _prototype(self, clips: list[int]) -> Embedding:
        with self._machine.autocast():
            joined = self._head.prototypes({name: x[clips][None, None] for name, x in self._support.items()})
        return {name: values[0, 0] for name, values in to_float32(joined).items()}


def _pad_and_stack(prototypes: list[Tensor]) -> Tensor:
    """Stack the prototypes. If a head keeps every support, smaller classes are padded with zeros."""
    return pad_sequence(prototypes, batch_first=True) if prototypes[0].ndim else torch.stack(prototypes)
