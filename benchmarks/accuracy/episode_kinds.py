"""The episodes that `fused`'s weights are fitted on: a data set's own, and kinds that are made from them.

A few data sets cannot show every way of filming. So each one's similarities are also changed to those that
one place or many places would give, and its classes are split by direction.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from benchmarks.accuracy.folds import development_pool
from fsar.pipeline.encoders.dense import DIRECTIONS
from fsar.stores.cache import Cache
from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.data.layer_choice import Layers
from fsar.train.data.loader import VideoLoader, pool_of, text_of
from fsar.train.heads.base import Embedding, Features
from fsar.train.heads.fused.cues import cue_vectors, mirror
from fsar.train.heads.fused.evidence import Evidence, evidence
from fsar.train.heads.fused.similarities import COMPARED, SimilarityTable
from fsar.train.machine import Machine, MachineSettings
from fsar.train.parts.matching import unit

LOOKS = [COMPARED.index(cue) for cue in ("clip", "dino", "scene")]
PEOPLE = 10
SPLIT_CLASSES = 5


@dataclass(frozen=True)
class Videos:
    """A pool's videos, compared. The table's names are the classes', and then as many that mean little."""

    pool: EpisodePool
    table: SimilarityTable

    @classmethod
    def of(cls, pool: EpisodePool, vectors: Embedding, text: Tensor) -> Self:
        meanings = unit(text).mean(1, keepdim=True)
        alike = unit(text) - 0.6 * (meanings - meanings.mean(0))  # as close as "class 1" and "class 2" are
        return cls(pool, SimilarityTable.of(vectors, torch.cat([text, alike])))

    def can_draw(self, ways: int, shots: int) -> bool:
        return ways <= len(self.pool.classes) and shots <= self.pool.most_shots

    def draw(self, count: int, ways: int, shots: int, *, untidy: bool = False) -> Evidence:
        """Episodes whose query n is of class n.

        Of `untidy` ones, half have unequal numbers of supports. A fifth have no names, a tenth have the wrong
        ones, and a tenth have names that mean little.
        """
        seed = int(torch.randint(2**31, ())) if untidy else 0
        drawn = draw_episodes(self.pool, range(count), ways=ways, shots=shots, seed=seed)
        names, supports, queries = map(torch.tensor, (drawn.classes, drawn.support, drawn.query[..., 0]))
        members = torch.eye(ways).repeat_interleave(shots, 0).repeat(count, 1, 1)
        if not untidy:
            return evidence(self.table.episodes(supports.flatten(1), queries, members, names))
        kept = ((shots + 1) ** torch.rand(count, ways, 1)).floor()
        members[::2] *= (torch.arange(shots) < kept).view(count, -1, 1)[::2]
        chance, classes = torch.rand(count, 1), len(self.pool.classes)
        wrong = torch.rand(count, classes).argsort(1)[:, :ways]
        names = torch.where(chance < 0.8, names, wrong + classes * (chance > 0.9))
        found = evidence(self.table.episodes(supports.flatten(1), queries, members, names))
        found.queries[chance[:, 0] < 0.2, ..., -1] = 0
        return found


def is_whole(cache: Cache) -> bool:
    """Whether the cache has test classes only. They are then all used."""
    return not any(len(cache.rows(split, [])) for split in ("train", "val"))


@torch.no_grad()
def kinds(cache: Cache, layers: Layers, *, generated: bool) -> Iterator[tuple[Videos, float]]:
    """The videos as they are, then each kind that is made from real ones, and how much each counts."""
    pool = pool_of(cache, "test", layers.values()) if is_whole(cache) else development_pool(cache, layers)
    arrays, text = (
        ("patches", "tracks", "visible", "flow", "frames"),
        text_of(cache, layers["clip"], pool.classes),
    )
    loader = VideoLoader(cache, layers, arrays, pool, Machine.pick(MachineSettings(device="cpu")))

    def vectors_of(change: Callable[[Features], Features]) -> Embedding:
        batches = [cue_vectors(batch, batch["frames"]) for batch in map(change, loader.in_order())]
        return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}

    vectors = vectors_of(dict)
    videos = Videos.of(pool, vectors, text)
    yield videos, 0.5 if generated else 1
    if not generated:
        yield one_place(videos), 0.4
        yield many_places(videos), 0.1
        for change in mirrored, backwards:
            yield split_by_direction(pool, vectors, vectors_of(change), text), 0.1


def one_place(videos: Videos) -> Videos:
    """As if filmed in one place: the looks differ less, and partly by which of a few people acts."""
    table, count = videos.table, len(videos.pool)
    person = torch.randperm(count)[torch.randint(min(PEOPLE, count), (count,))]
    cosines, kept = table.cosines.clone(), torch.tensor([0.3, 0.45, 0.1])[:, None, None]
    looks = cosines[LOOKS]
    cosines[LOOKS] = 1 - kept * (1 - looks.lerp(looks[:, person][:, :, person], 0.4))
    assert table.names
    names = table.names._replace(supports=table.names.supports / 2, queries=table.names.queries / 2)
    return replace(videos, table=replace(table, cosines=cosines, names=names))


def many_places(videos: Videos) -> Videos:
    """As if each clip had a place of its own, which says nothing of its class."""
    table, places = videos.table, unit(torch.randn(len(videos.pool), 32))
    cosines, shares = table.cosines.clone(), torch.tensor([0.3, 0.3, 0.6])[:, None, None]
    cosines[LOOKS] = cosines[LOOKS].lerp(1 - table.spread.mean() * (1 - places @ places.T), shares)
    return replace(videos, table=replace(table, cosines=cosines))


def split_by_direction(pool: EpisodePool, vectors: Embedding, changed: Embedding, text: Tensor) -> Videos:
    """Split the classes that are `changed` most into two, such as walking left and walking right."""
    gaps = torch.cat([vectors[cue] - changed[cue] for cue in ("gait", "path", "change")], 1)
    is_changed, sizes = torch.zeros(len(pool), dtype=torch.bool), []
    half = torch.arange(len(pool)) % 2
    for rows in torch.arange(len(pool)).split(pool.counts.tolist()):
        # The sign along the first principal axis tells which way each clip faces.
        sides, lengths, _ = torch.linalg.svd(gaps[rows], full_matrices=False)
        is_changed[rows] = (sides[:, 0] * sides[0, 0] > 0) == half[rows]
        sizes.append(lengths[0] ** 2 / len(rows))
    chosen = torch.stack(sizes).argsort(descending=True)[:SPLIT_CLASSES].tolist()
    halves = EpisodePool.of(
        pool.split,
        (
            (f"{label} {row % 2}", pool.ids[row], row)
            for row, label in enumerate(pool.labels)
            if label in chosen
        ),
    )
    both = {name: torch.stack([vectors[name], changed[name]]) for name in vectors}
    picked = {name: x[is_changed.long()[halves.rows], halves.rows] for name, x in both.items()}
    return Videos.of(halves, picked, text[[int(name.split()[0]) for name in halves.classes]])


def mirrored(features: Features) -> Features:
    tracks = features["tracks"] * torch.tensor([-1, 1])
    return {
        **features,
        "patches": features["patches"].flip(3),
        "tracks": tracks,
        "flow": mirror(features["flow"]),
    }


def backwards(features: Features) -> Features:
    played = {name: x.flip(1) for name, x in features.items() if name != "labels"}
    return played | {"flow": played["flow"].roll(DIRECTIONS // 2, -1)}
