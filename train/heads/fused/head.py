"""The default method: a classifier that needs no training, and a cue that the two papers' modules learn.

1. Each video is a few vectors, its cues (`cues.py`).
2. Each cue predicts a query's class from the supports, and the class names add a prediction (`evidence.py`).
3. The supports decide how much each prediction counts (`weighting.py`).
4. In a run, the distance of the learned cue is subtracted (`learned.py`).
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from fsar.train.heads.base import Embedding, Features, Head, Inputs, PoolScorer
from fsar.train.heads.clip_head import ClipHead, ClipSettings
from fsar.train.heads.fused.cues import frozen_cues, with_clip
from fsar.train.heads.fused.evidence import CUES, KERNEL_WIDTHS, evidence
from fsar.train.heads.fused.learned import LearnedCue, LearnedSettings
from fsar.train.heads.fused.similarities import COMPARED, Similarities, SimilarityTable
from fsar.train.heads.fused.version1.head import FusedVersion1
from fsar.train.heads.fused.weighting import CueWeights, adapted_logits
from fsar.train.parts.matching import Match, frame_distances, in_step, metric_named, mvfa, unit
from fsar.train.parts.precision import full_precision

LEARNED_WEIGHT = 10.0
"""The weight of the learned cue at the start of a run."""
SMOOTHING = 0.1
"""OTAM's λ for the learned cue."""
WEIGHT_LR_FACTOR = 10
"""The cues' weights learn this much faster than the layers."""
MAX_SUPPORTS = 64
"""More supports of a class are averaged into this many, since the regression takes cubic time."""
MAX_TABLE_VIDEOS = 3000
"""All pairs of this many videos take 290 MB."""
_VECTORS = (*COMPARED, "spread")


@dataclass(frozen=True, kw_only=True)
class FusedSettings(ClipSettings, LearnedSettings):
    version: Literal[2] = 2
    """1 chooses `FusedVersion1`, which has other settings."""
    clip_cue: bool = True
    dino_cue: bool = True
    change_cue: bool = True
    speed_cue: bool = True
    path_cue: bool = True
    gait_cue: bool = True
    mirror: bool = True
    """Also match the supports' mirror images, unless the supports show that direction matters."""


class Fused(ClipHead):
    Settings = FusedSettings
    needs_training = False
    train_ways = 16
    training_defaults: ClassVar[Mapping[str, Any]] = {"rate": 2e-3, "queries": 1}
    settings: FusedSettings
    used: Tensor
    in_run: Tensor

    def __init__(self, settings: FusedSettings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        self.learned = LearnedCue(settings, inputs.shapes, self.clip_width, settings.text)
        self.classifier = nn.Linear(self.learned.width, max(inputs.train_classes, 1))
        self.cue_weights = CueWeights()
        self.log_factors = nn.Parameter(torch.zeros(len(CUES) + 1))
        """What a run learns of the weight of each cue, and last of the learned cue."""
        used = [getattr(settings, f"{cue}_cue", True) for cue in CUES]
        self.register_buffer("used", torch.tensor(used), persistent=False)
        self.register_buffer("in_run", torch.tensor(False))

    @classmethod
    def choose_version(
        cls, values: Mapping[str, Any], kinds: Collection[str] | None
    ) -> tuple[type[Head], Mapping[str, Any]]:
        """Version 1 serves its own runs, whose settings have no version, and caches without dense motion."""
        first, second = ({each.name for each in fields(x)} for x in (FusedVersion1.Settings, FusedSettings))
        lacks_dense = kinds is not None and "dense" not in kinds and not values.keys() & (second - first)
        usual = 1 if values.keys() >= first or lacks_dense else 2
        if cls is Fused and str(values.get("version", usual)) == "1":
            return FusedVersion1.choose_version(values, kinds)
        return cls, {**values, "version": 2} if values.get("version") == "2" else values

    @classmethod
    def reads(cls, settings: Any) -> tuple[str, ...]:
        return ("patches", "tracks", "visible", "flow", *super().reads(settings))

    def calibrate(self, videos: Iterable[Features], constant: Callable[[str], Tensor]) -> None:
        super().calibrate(videos, constant)
        self.in_run.fill_(True)

    @property
    def _has_learned_cue(self) -> bool:
        """Without a run, that cue has no say, so a CPU skips it. Asking a GPU would make it wait."""
        return self.training or not self.in_run.is_cpu or bool(self.in_run)

    def precompute(self, features: Features) -> Features:
        of_clip = {name: features[name] for name in ("frames", "tokens") if name in features}
        learned = self.learned.precompute(features) if self._has_learned_cue else {}
        return frozen_cues(features) | learned | of_clip

    def encode(self, features: Features) -> Embedding:
        features = self.precomputed(features)
        frames = super().encode(features)["frames"]
        cues = with_clip(features, frames)
        learned = {"tokens": self.learned.tokens(features, frames)} if self._has_learned_cue else {}
        return {name: cues[name] for name in _VECTORS} | learned

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        levels = self.learned.levels(encoded["tokens"], text) if "tokens" in encoded else {}
        return {name: encoded[name] for name in _VECTORS} | levels

    def as_query(self, encoded: Embedding) -> Embedding:
        return Fused.as_support(self, encoded, None)

    def prototypes(self, support: Embedding) -> Embedding:
        """The cues keep each support, (E, N, K, ...). `present` tells a support from a caller's padding."""
        kept = {name: _at_most(support[name], MAX_SUPPORTS) for name in _VECTORS}
        means = {name: values.mean(2) for name, values in support.items() if name not in kept}
        return kept | means | {"present": torch.ones_like(kept["spread"])}

    def score(self, prototypes: Embedding, query: Embedding, text: Tensor | None) -> Tensor:
        supports = {name: prototypes[name].flatten(1, 2) for name in _VECTORS}
        members = _members(prototypes["present"])
        # A caller's supports may be mostly padding. Training has none, and a mask would wait for the GPU.
        if not self.training and len(members) == 1 and members.shape[1] > MAX_SUPPORTS:
            rows = members[0].any(1)
            supports, members = {name: x[:, rows] for name, x in supports.items()}, members[:, rows]
        with full_precision(members):
            episodes = Similarities.of(supports, query, members, text if self.settings.text else None)
            logits = self._cue_logits(episodes)
            # A saved classifier's prototypes may come from another device.
            has_levels = all(
                f"level{n}" in each for n in self.learned.matched for each in (prototypes, query)
            )
            return logits - self._learned_distances(prototypes, query) if has_levels else logits

    def auxiliary_loss(self, encoded: Embedding, labels: Tensor, text: Tensor | None) -> Tensor:
        """As in Trokens, a cross-entropy over the training classes."""
        levels = self.learned.levels(encoded["tokens"]).values()
        logits = torch.cat([self.classifier(level.mean(1)) for level in levels]).float()
        return cross_entropy(logits, labels.repeat(len(levels)), label_smoothing=0.1)

    def pool_scorer(self, support: Embedding, query: Embedding, text: Tensor | None) -> PoolScorer | None:
        steps = ("as_support", "as_query", "prototypes", "score")
        is_plain = all(getattr(type(self), step) is getattr(Fused, step) for step in steps)
        if not is_plain or len(query["spread"]) > MAX_TABLE_VIDEOS:
            return None
        table, in_run = SimilarityTable.of(query, text), bool(self.in_run)
        levels = [name for name in query if name not in _VECTORS]

        def score(classes: Tensor, supports: Tensor, queries: Tensor) -> Tensor:
            members = _members(torch.ones_like(supports, dtype=torch.float32))
            logits = self._cue_logits(table.episodes(supports.flatten(1), queries, members, classes))
            if not in_run:
                return logits
            means = {name: support[name][supports].mean(2) for name in levels}
            return logits - self._learned_distances(means, {name: query[name][queries] for name in levels})

        return score

    def matches(
        self, prototypes: Embedding, query: Embedding, text: Tensor | None = None
    ) -> dict[str, Match]:
        """For pictures: a run's learned cue at each level, and each other cue against a first support."""
        vectors = {
            cue: Match(frame_distances(query[cue][:, :, None], prototypes[cue][:, :, :1]), in_step)
            for cue in KERNEL_WIDTHS
            if getattr(self.settings, f"{cue}_cue")
        }
        return self._learned_matches(prototypes, query) | vectors if self.in_run else vectors

    def _cue_logits(self, episodes: Similarities) -> Tensor:
        found = evidence(episodes, mirror=self.settings.mirror)
        weights = self.cue_weights(found) * self.used * (WEIGHT_LR_FACTOR * self.log_factors[:-1]).exp()
        return adapted_logits(found, weights)

    def _learned_distances(self, prototypes: Embedding, query: Embedding) -> Tensor:
        weight = self.in_run * LEARNED_WEIGHT * (WEIGHT_LR_FACTOR * self.log_factors[-1]).exp()
        return weight * mvfa(self._learned_matches(prototypes, query).values())

    def _learned_matches(self, prototypes: Embedding, query: Embedding) -> dict[str, Match]:
        alpha, matches = self.settings.matched(), {}
        for n, weight in alpha.items():
            distances = frame_distances(query[f"level{n}"], prototypes[f"level{n}"])
            share = weight / sum(alpha.values()) / (2 * distances.shape[-1])
            matches[f"learned cue, velocity {n}"] = Match(distances, metric_named("otam", SMOOTHING), share)
        return matches


def _members(present: Tensor) -> Tensor:
    """(E, N, K) to (E, N × K, N): 1 where a support is of a class."""
    return (present[..., None] * torch.eye(present.shape[1], device=present.device)[:, None]).flatten(1, 2)


def _at_most(supports: Tensor, most: int) -> Tensor:
    """Supports (E, N, K) or unit vectors (E, N, K, width), averaged into `most` where there are more."""
    if (count := supports.shape[2]) <= most:
        return supports
    if supports.ndim == 3:
        return supports[:, :, :most]
    return unit(torch.unflatten(pad(supports, (0, 0, 0, -count % most)), 2, (-1, most)).sum(2))
