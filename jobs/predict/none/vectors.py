"""The vectors by which a clip is compared with the examples. They come from the arrays that a head reads."""

import json
from importlib.resources import files

import torch
from torch import Tensor

from fsar.pipeline.datasets import words
from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.fused.cues import cue_vectors
from fsar.train.heads.fused.similarities import COMPARED, cosines
from fsar.train.parts.matching import unit

VECTORS = (*COMPARED, "profile")
SHARPNESS = 0.7
"""The larger this is, the more a profile is decided by the few names that fit best."""
TOP_RIVALS = 5
_NO_FLOW = (2, 2, 2, 4, 8)
"""The shape of the zeros that stand in for a missing dense layer."""


def rival_names() -> list[str]:
    """The names of the benchmarks' human actions, which stand for whatever else a clip could show."""
    classes = json.loads(files("fsar.pipeline.datasets").joinpath("classes.json").read_bytes())
    splits = (names for dataset in ("hmdb51", "ucf101", "kinetics") for names in classes[dataset].values())
    return sorted({words(name) for names in splits for name in names})


def clip_vectors(features: Features, frozen: Features | None = None) -> Embedding:
    """Those of `fused`'s cues (V, width) that the arrays allow. Failing that, the mean of any array.

    `frozen` holds the features' `frozen_cues`, if they are computed already.
    """
    first = next(iter(features.values()))
    found = {"clip": unit(unit(features["frames"].float()).mean(1))} if "frames" in features else {}
    if features.keys() >= {"patches", "tracks", "visible"}:
        frames = features.get("frames", first.new_zeros(*features["patches"].shape[:2], 1)).float()
        cues = cue_vectors({"flow": frames.new_zeros(len(frames), *_NO_FLOW), **features}, frames, frozen)
        usable = (*COMPARED, "spread") if found and "flow" in features else ("dino", "speed", "spread")
        return found | {name: cues[name] for name in usable}
    if found:
        return found
    array = features.get("patches", first).float()
    tokens = array.reshape(len(array), -1, array.shape[-1])
    spread = tokens.var(1, correction=0).sum(1) / tokens.square().mean(1).sum(1).clamp_min(1e-12)
    return {"scene": unit(tokens.mean(1))} | ({"spread": spread} if "patches" in features else {})


def with_rivals(vectors: Embedding, rivals: Tensor, names: Tensor | None) -> Embedding:
    """Add what the text embeddings of the rivals (R, D) and of the class names (N, D) say of each clip.

    `profile` (V, R) says which rivals fit. `names` (V, N) is each name's fit, and `rivals` (V,) that of the
    best rivals. Fits are standard scores among the rivals, so they do not depend on the encoder's scale.
    """
    fits = vectors["clip"] @ unit(rivals).T
    deviation, mean = torch.std_mean(fits, 1, keepdim=True)
    scores = (fits - mean) / deviation.clamp_min(1e-6)
    profile = (SHARPNESS * scores).exp()
    added = {"profile": unit(profile - profile.mean(1, keepdim=True))}
    if names is not None:
        added["names"] = (vectors["clip"] @ unit(names).T - mean) / deviation.clamp_min(1e-6)
        added["rivals"] = scores.topk(TOP_RIVALS).values.mean(1)
    return vectors | added


def compare(a: Embedding, b: Embedding) -> Tensor:
    """The cosines (`VECTORS`, A, B) of A clips with B clips. They are 0 for a vector that is missing."""
    a, b = (dict.fromkeys(VECTORS, torch.zeros(len(next(iter(x.values()))), 1)) | x for x in (a, b))
    return torch.cat([cosines(a, b), (a["profile"] @ b["profile"].T)[None]])
