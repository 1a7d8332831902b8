"""What each cue says for each class: kernel ridge regression on the supports, and the fit of the names."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fsar.train.heads.fused.similarities import COMPARED, NameFits, Similarities

KERNEL_WIDTHS = {"clip": 2.0, "dino": 2.0, "change": 2.0, "speed": 2.0, "path": 0.25, "gait": 0.02}
"""A cue's kernel is exp((cosine − 1) / width). Under a narrow one, only a close match counts."""
CUES = (*KERNEL_WIDTHS, "names")
CENTRED = ("clip", "dino", "change", "speed")
"""These are measured from the supports' mean, which removes what all clips share and the encoder's scale."""
RIDGE = 0.5
NAME_OFFSET = 0.35
"""An encoder favours some names, so this share of a name's fit to its own supports is subtracted."""
MIRROR_PRIOR = 0.5
"""Supports may face the same way by chance. The larger this is, the more must do so to end mirroring."""
EPSILON = 1e-4


@dataclass(frozen=True)
class Evidence:
    queries: Tensor
    """(E, Q, N, cues): each cue's prediction for each query and class."""
    held_out: Tensor
    """(E, S, N, cues): for each support, from the others."""
    members: Tensor
    statistics: Tensor
    """(E, 3): 1, and the logarithms of the variety of the actors and the scenes, within the fitted range."""
    name_statistics: Tensor
    """(E, 3): 1, how well the names fit their own supports, and how much they differ in meaning."""


def evidence(episodes: Similarities, *, mirror: bool = True) -> Evidence:
    members = episodes.members
    present, counts = members.sum(2), members.sum(1, keepdim=True)
    in_class = members / counts
    share = in_class.mean(2)  # every class counts the same, however many supports it has
    # Fold k is the k-th support of every class, so holding a fold out favours no class.
    fold = (members.cumsum(1) * members).sum(2)
    same_fold, both_present = fold[:, :, None] == fold[:, None], present[:, :, None] * present[:, None]
    targets = members - present[..., None] * counts / counts.sum(2, keepdim=True)
    ridge = RIDGE * torch.eye(members.shape[1], device=members.device)
    # A class with few supports gets weaker predictions, which this evens out.
    balance = (counts / counts.log().mean(2, True).exp()) ** -0.5

    predicted, held_out = [], []
    for cue in KERNEL_WIDTHS:
        among, across = _kernels(episodes, cue, share, mirror)
        inverse = _inverse(among * both_present + ridge)
        solved = inverse @ targets
        predicted.append(across @ solved * balance)
        with torch.no_grad():  # the closed form of cross-validation in ridge regression
            held_out.append((targets - _solve(inverse * same_fold, solved)) * balance)

    with torch.no_grad():
        variety = {cue: _variety(_of(episodes.supports, cue), in_class) for cue in ("clip", "dino", "scene")}
        spread = (episodes.spread * share).sum(1).clamp_min(EPSILON)
        actors, scenes = ((variety[cue] / spread).log() for cue in ("dino", "scene"))
        statistics = torch.stack([torch.ones_like(spread), actors.clamp(-2, 0.3), scenes.clamp(-3.5, 0.3)], 1)
    if episodes.names is None:
        named = torch.zeros_like(predicted[0]), torch.zeros_like(targets), torch.zeros_like(statistics)
    else:
        named = _name_evidence(episodes.names, in_class, variety["clip"])
    return Evidence(
        torch.stack([*predicted, named[0]], -1),
        torch.stack([*held_out, named[1].detach()], -1),
        members,
        statistics,
        named[2].detach(),
    )


def mirror_weight(episodes: Similarities) -> Tensor:
    """How much mirror images count, (E, 1, 1): 1, falling to 0 where each class's supports face one way."""
    handed = _of(episodes.supports, "gait") - _of(episodes.supports, "mirrored")
    own = handed.diagonal(dim1=1, dim2=2).clamp_min(0).sqrt()
    same_class = (episodes.members @ episodes.members.mT).triu(1)
    most = (same_class * own[:, None] * own[:, :, None]).sum((1, 2), keepdim=True)
    agreement = (same_class * handed).sum((1, 2), keepdim=True) / (most + MIRROR_PRIOR)
    return 1 - agreement.clamp(0, 1) ** 3


def _inverse(matrices: Tensor) -> Tensor:
    """Kernels are positive definite, which halves the work. Any other matrix gives NaN."""
    factors, failed = torch.linalg.cholesky_ex(matrices)
    identity = torch.eye(matrices.shape[-1], device=matrices.device)
    root: Tensor = torch.linalg.solve_triangular(factors, identity, upper=False)
    return (root.mT @ root) * torch.where(failed > 0, torch.nan, 1)[:, None, None]


def _solve(matrices: Tensor, values: Tensor) -> Tensor:
    """For positive definite matrices. `torch.cholesky_solve` would wait for a GPU."""
    factors = torch.linalg.cholesky_ex(matrices)[0]
    halfway = torch.linalg.solve_triangular(factors, values, upper=False)
    solved: Tensor = torch.linalg.solve_triangular(factors.mT, halfway, upper=True)
    return solved


def _kernels(episodes: Similarities, cue: str, share: Tensor, mirror: bool) -> list[Tensor]:
    """Among the supports (E, S, S), and of the queries with them (E, Q, S)."""
    kernels, width = [], KERNEL_WIDTHS[cue]
    mirrored = mirror_weight(episodes).detach() if mirror and cue == "gait" else None
    for table in episodes.supports, episodes.queries:
        cosines = _of(table, cue)
        if cue in CENTRED:
            cosines = _centred(cosines, _of(episodes.supports, cue), share)
        kernel = ((cosines - 1) / width).exp()
        if mirrored is not None:  # a support counts as it is, and as its mirror image
            kernel = kernel + mirrored * ((_of(table, "mirrored") - 1) / width).exp()
        kernels.append(kernel)
    return kernels


def _of(table: Tensor, cue: str) -> Tensor:
    return table[:, COMPARED.index(cue)]


def _centred(cosines: Tensor, among: Tensor, share: Tensor) -> Tensor:
    """Cosines (E, A, S) with the supports, after the supports' mean is taken from both unit vectors."""
    rows, columns = cosines @ share[..., None], share[:, None] @ among
    mean = columns @ share[..., None]
    lengths = (1 - 2 * rows + mean).clamp_min(EPSILON) * (1 - 2 * columns + mean).clamp_min(EPSILON)
    return (cosines - rows - columns + mean) * lengths.rsqrt()


def _variety(among: Tensor, in_class: Tensor) -> Tensor:
    """The mean of 1 − cosine between supports of different classes: (E,)."""
    gaps, ways = in_class.mT @ (1 - among) @ in_class, in_class.shape[2]
    total = gaps.sum((1, 2)) - gaps.diagonal(dim1=1, dim2=2).sum(1)
    return (total / max(ways * (ways - 1), 1)).clamp_min(EPSILON)


def _name_evidence(names: NameFits, in_class: Tensor, variety: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The names' evidence for the queries and for the supports, and `name_statistics`.

    It is the dot product of a centred video with a centred name. It is divided by the name's length and by
    the distance between the supports, so that it does not depend on the encoder's scale.
    """
    ways = in_class.shape[2]
    apart = (1 - 2 * names.between.mean(2) + names.between.mean((1, 2))[:, None]).clamp_min(EPSILON)
    scale = 5 * (apart * variety[:, None]).rsqrt()[:, None]
    supports, queries = (scale * (x - x.mean(2, keepdim=True)) for x in (names.supports, names.queries))
    centre = _shrunk_mean(supports, in_class.mean(2)[:, None])
    supports, queries = supports - centre, queries - centre
    own, unbiased = (in_class * supports).sum(1, keepdim=True), ways / max(ways - 1, 1)
    meaning = (unbiased * apart.mean(1) / names.prompt_variance.mean(1).clamp_min(EPSILON)).log().clamp(-3, 1)
    statistics = torch.stack([torch.ones_like(meaning), unbiased * own.mean((1, 2)), meaning], 1)
    return queries - NAME_OFFSET * own, supports, statistics


def _shrunk_mean(fits: Tensor, share: Tensor) -> Tensor:
    """The mean (E, 1, N) of the supports' fits, shrunk towards 0 as far as it may be due to chance.

    One place favours the same names in every clip, which must be removed. A few varied clips only seem to.
    """
    mean = share @ fits
    signal, noise = (
        x.mean(2, keepdim=True) for x in (mean.square(), share.square() @ (fits - mean).square())
    )
    return mean * signal / (signal + noise + EPSILON)
