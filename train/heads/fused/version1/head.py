"""Version 1 of `fused`: a training-free classifier that Trokens' and MVP-Shot's modules learn to correct."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fsar.train.heads.base import Embedding, Features, Head, Inputs
from fsar.train.heads.clip_head import ClipHead, ClipSettings
from fsar.train.heads.fused.motion_signature import PATH_WIDTH, SPEED_WIDTH
from fsar.train.heads.fused.similarities import name_vectors
from fsar.train.heads.fused.version1.corrections import Corrections, CorrectionSettings
from fsar.train.heads.fused.version1.cue_weights import fit_weights, trial_episodes
from fsar.train.heads.fused.version1.cues import PARTNERS, CueSettings, fixed_cues
from fsar.train.heads.fused.version1.names import Names
from fsar.train.heads.fused.version1.supports import effective_shots, variety
from fsar.train.parts.matching import Match, bi_mhm, frame_distances, in_step, unit
from fsar.train.parts.psti import pooled_levels

PRIOR = {"clip": 1.5, "dino": 2.5, "change": 5.0, "variation": 4.0, "path": 1.5, "speed": 0.5, "names": 30.0}
"""Each cue's weight until `calibrate` has seen training classes."""
CENTRED = ("clip", "dino", "variation", "speed")
LOOKS = ("clip", "dino", "variation")
"""The cues that say little where the supports all look alike."""
NEAR = 0.02
"""A cue's evidence is −log(distance + NEAR): a close match outweighs the chance likenesses of other cues."""
MIN_NORM = 0.05
"""A vector shorter than this, such as the path of a still clip, has no direction to speak of."""
WEIGHT_LR_FACTOR = 10
"""The weights of the distances learn this much faster than the layers."""
SHOTS_POWER = 1 / 3
"""With the effective shots to this power, the supports' evidence grows and the names' shrinks."""
TRIALS, TRIAL_BATCH = 1000, 100


@dataclass(frozen=True, kw_only=True)
class FusedVersion1Settings(ClipSettings, CueSettings, CorrectionSettings):
    """A switch for each part."""

    centre: bool = True
    """Subtract the training set's mean, or with no run the support set's, from the cues in `CENTRED`."""
    weigh_shots: bool = True
    """Rely more on the supports, and less on the names, the more supports there are."""
    weigh_looks: bool = True
    """Rely less on the cues in `LOOKS` where the supports all look alike."""
    gate_names: bool = True
    """Use the class names only as far as the episode's supports bear them out."""
    offset_names: bool = True
    """Subtract part of each name's fit to its own supports, since CLIP knows some names better."""
    fit_weights: bool = True
    """Start from the cues' weights that suit the training classes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.expect("clip_cue", self.clip_cue or self.path_cue, "true where `path_cue` is false")


class FusedVersion1(ClipHead):
    """Sums the evidence of seven cues. `clip` and `path` are corrected, and matched at each level."""

    Settings = FusedVersion1Settings
    needs_training = False
    settings: FusedVersion1Settings
    weights: Tensor
    calibrated: Tensor

    def __init__(self, settings: FusedVersion1Settings, inputs: Inputs) -> None:
        super().__init__(settings, inputs)
        widths = {
            "clip": self.clip_width,
            "dino": inputs.shapes["patches"][-1],
            "change": inputs.shapes["patches"][-1] + self.clip_width,
            "variation": PARTNERS * inputs.shapes["patches"][-1],
            "path": PATH_WIDTH,
            "speed": SPEED_WIDTH,
        }
        widths = {cue: width for cue, width in widths.items() if getattr(settings, f"{cue}_cue")}
        self.cues = (*widths, "names") if settings.text else tuple(widths)
        self.centred = tuple(cue for cue in widths if settings.centre and cue in CENTRED)
        corrected: dict[str, int] = {cue: widths[cue] for cue in ("clip", "path") if cue in widths}
        self.corrections = Corrections(
            settings, inputs.shapes, corrected, self.clip_width if settings.text else None
        )
        distances = {cue: len(settings.matched()) if cue in corrected else 1 for cue in self.cues}
        self.log_weights = nn.ParameterDict({cue: torch.zeros(count) for cue, count in distances.items()})
        self.register_buffer("weights", torch.tensor([PRIOR[cue] for cue in self.cues]))
        self.register_buffer("calibrated", torch.tensor(False))
        for cue in self.centred:
            self.register_buffer(f"mean_{cue}", torch.zeros(widths[cue]))

    @classmethod
    def choose_version(
        cls, values: Mapping[str, Any], kinds: Collection[str] | None
    ) -> tuple[type[Head], Mapping[str, Any]]:
        return cls, {key: value for key, value in values.items() if (key, str(value)) != ("version", "1")}

    @classmethod
    def reads(cls, settings: Any) -> tuple[str, ...]:
        return ("patches", "tracks", "visible", *super().reads(settings))

    @torch.no_grad()
    def calibrate(self, videos: Iterable[Features], constant: Callable[[str], Tensor]) -> None:
        """Store the cues' means, and weigh the cues on 1-shot episodes. Batches carry their `labels`."""
        super().calibrate(videos, constant)
        batches = [self._cues(batch) | {"labels": batch["labels"]} for batch in videos]
        seen = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        labels = seen.pop("labels")
        for cue in self.centred:
            self.get_buffer(f"mean_{cue}").copy_(seen[cue].mean((0, 1)))
        self.calibrated.fill_(True)
        if not self.settings.fit_weights or (trials := trial_episodes(labels, TRIALS)) is None:
            return
        text = constant("text")[labels] if self.settings.text else None
        evidence = [
            self.evidence(
                {name: x[support] for name, x in seen.items()},
                {name: x[query] for name, x in seen.items()},
                None if text is None else text[support],
            )
            for support, query in zip(*(torch.split(rows, TRIAL_BATCH) for rows in trials), strict=True)
        ]
        self.weights.copy_(fit_weights(torch.cat(evidence), self.weights, len(labels)))

    def _cues(self, features: Features) -> Embedding:
        """Each cue, and `look` (V, D): the direction of the mean CLIP frame, which names are held against."""
        frames = unit(super().encode(features)["frames"])
        return {"clip": frames, "look": unit(frames.mean(1))} | fixed_cues(features, frames, self.settings)

    def encode(self, features: Features) -> Embedding:
        cues = self._cues(features)
        centred = {cue: cues[cue] - self.get_buffer(f"mean_{cue}") for cue in self.centred}
        return cues | {"joined": self.corrections.joined(features, cues | centred)}

    def as_query(self, encoded: Embedding) -> Embedding:
        cues = {name: value for name, value in encoded.items() if name != "joined"}
        return cues | {f"state{n}": x for n, x in self.corrections.states(encoded["joined"]).items()}

    def as_support(self, encoded: Embedding, text: Tensor | None) -> Embedding:
        """A support keeps its states both without its class's name and with it, for `evidence` to mix."""
        support = self.as_query(encoded)
        if text is not None and self.corrections.name:
            named = self.corrections.states(encoded["joined"], name_vectors(text)[0])
            support |= {f"named{n}": x for n, x in named.items()}
        return support

    def score(self, prototypes: Embedding, query: Embedding, text: Tensor | None) -> Tensor:
        return (self.evidence(prototypes, query, text) * self.weights).sum(-1)

    def evidence(self, prototypes: Embedding, query: Embedding, text: Tensor | None) -> Tensor:
        """What each of `cues` says for each query and class: (E, Q, N, cues)."""
        names, looks, terms = self._names(prototypes, text), prototypes["look"], []
        sureness = effective_shots(looks)[:, None, None] ** SHOTS_POWER if self.settings.weigh_shots else 1
        varied = variety(looks)[:, None, None] if self.settings.weigh_looks else 1
        for cue in self.cues:
            if cue != "names":
                scale = sureness * (varied if cue in LOOKS else 1)
                matches = self._matches(cue, prototypes, query, names).values()
                levels = [-scale * match.distance() for match in matches]
            else:
                assert names is not None
                levels = [names.evidence(query["look"]) / sureness]
            terms.append((torch.stack(levels, -1) * (WEIGHT_LR_FACTOR * self.log_weights[cue]).exp()).sum(-1))
        return torch.stack(terms, -1)

    def matches(
        self, prototypes: Embedding, query: Embedding, text: Tensor | None = None
    ) -> dict[str, Match]:
        names, seen = self._names(prototypes, text), [cue for cue in self.cues if cue != "names"]
        return {
            key: match for cue in seen for key, match in self._matches(cue, prototypes, query, names).items()
        }

    def _names(self, prototypes: Embedding, text: Tensor | None) -> Names | None:
        if text is None or not self.settings.text:
            return None
        return Names(
            text, prototypes["look"], gated=self.settings.gate_names, offset=self.settings.offset_names
        )

    def _matches(
        self, cue: str, prototypes: Embedding, query: Embedding, names: Names | None
    ) -> dict[str, Match]:
        """One cue, at each level that it is matched at."""
        asked, known = query[cue], prototypes[cue]
        if cue in self.centred:
            mean = torch.where(
                self.calibrated, self.get_buffer(f"mean_{cue}"), known.mean((1, 2), keepdim=True)
            )
            asked, known = asked - mean, known - mean
        metric = _log_any_order if cue == "clip" else _log_in_step
        if cue not in self.corrections.out:
            d = frame_distances(asked, known, MIN_NORM)
            if cue == "variation":  # still clips have none, and centring would make them all alike
                d = 1 - (1 - d) * query[cue].norm(dim=-1)[:, :, None, :, None]
            return {cue: Match(d, metric)}

        alpha, matches = self.settings.matched(), {}
        asked_levels, known_levels = pooled_levels(asked, max(alpha)), pooled_levels(known, max(alpha))
        for n, weight in alpha.items():
            asked, known = asked_levels[n - 1], known_levels[n - 1]
            if (state := prototypes.get(f"state{n}")) is not None:  # `calibrate` has nothing to correct yet
                if names and f"named{n}" in prototypes:
                    state = state.lerp(prototypes[f"named{n}"], names.trust[..., None])
                asked = self.corrections.corrected(cue, asked, query[f"state{n}"])
                known = self.corrections.corrected(cue, known, state)
            share = weight / sum(alpha.values())
            matches[f"{cue} level{n}"] = Match(frame_distances(asked, known, MIN_NORM), metric, share)
        return matches


def _log_any_order(d: Tensor) -> Tensor:
    return (bi_mhm(d) / (2 * d.shape[-1]) + NEAR).log()


def _log_in_step(d: Tensor) -> Tensor:
    return (in_step(d) + NEAR).log()
