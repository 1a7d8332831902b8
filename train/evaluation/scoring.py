"""Embed each video once, then score any number of episodes in batches."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy, embedding_bag

from fsar.code_hash import is_built_in
from fsar.cores import MAX_WORKERS, map_on_cores
from fsar.errors import FsarError
from fsar.train.data.episodes import EpisodePool, Indices, draw_episodes
from fsar.train.data.loader import Batch, VideoLoader
from fsar.train.heads.base import Embedding, Features, Head
from fsar.train.machine import AdaptiveBatcher, Machine


class NotFiniteError(FsarError):
    """A loss, weight or score is infinite or not a number."""


@dataclass(frozen=True, eq=False)
class Embedded:
    """The embeddings of every video of a pool, both as a support and as a query."""

    pool: EpisodePool
    support: Embedding
    query: Embedding
    text: Tensor | None


@dataclass(frozen=True, eq=False)
class Outcome:
    episodes: NDArray[np.float64]
    """Each episode's accuracy, in percent."""
    confusion: Indices
    """(classes, classes): the confusion matrix, with true classes as rows and predicted ones as columns."""
    loss: float
    queries: NDArray[np.int32]
    """(E, N): the query's position in the pool. It and the next two need `keep_predictions`, or are empty."""
    predicted: NDArray[np.int32]
    """(E, N): the predicted class of each query, as an index into the pool's classes."""
    confidence: NDArray[np.float32]
    """(E, N): the probability of the predicted class among the episode's classes."""


def mean_with_interval(values: NDArray[np.float64]) -> tuple[float, float]:
    """The mean of independent draws, and half the width of its 95% interval (100 for a single draw)."""
    half_width = 1.96 * values.std(ddof=1) / len(values) ** 0.5 if len(values) > 1 else 100
    return float(values.mean()), float(half_width)


def to_float32(embedding: Embedding) -> Embedding:
    """Convert 16-bit tensors to float32, in which distances and logits are computed."""
    narrow = (torch.bfloat16, torch.float16)
    return {name: value.float() if value.dtype in narrow else value for name, value in embedding.items()}


def embed_batch(
    head: Head, machine: Machine, features: Features, text: Tensor | None
) -> tuple[Embedding, Embedding]:
    """Embed V videos as supports, given their own classes' prompts (V, P, D), and as queries."""
    with machine.autocast():
        encoded = head.encode(features)
        return to_float32(head.as_support(encoded, text)), to_float32(head.as_query(encoded))


@torch.no_grad()
def embed(head: Head, videos: VideoLoader, advance: Callable[[int], None] = lambda count: None) -> Embedded:
    """Run the head over a pool. `advance` is called with the number of videos in each batch."""
    head.eval()
    text, done = videos.text(), 0
    support: Embedding = {}
    query: Embedding = {}

    def finish(batch: Batch, part: slice) -> tuple[Embedding, Embedding]:
        features = {name: value[part] for name, value in batch.items()}
        labels = features.pop("labels")
        return embed_batch(head, videos.machine, features, None if text is None else text[labels])

    batcher = AdaptiveBatcher(len(videos.pool))
    for batch in videos.in_order():
        count = len(batch["labels"])
        for part, finished in batcher.map(partial(finish, batch), count):
            for whole, embedding in zip((support, query), finished, strict=True):
                for name, value in embedding.items():
                    if name not in whole:
                        whole[name] = value.new_empty(len(videos.pool), *value.shape[1:])
                    whole[name][done:][part] = value
        done += count
        advance(count)
    return Embedded(videos.pool, support, query, text)


@torch.no_grad()
def episode_logits(
    head: Head, embedded: Embedded, classes: Tensor, support: Tensor, query: Tensor, machine: Machine
) -> Tensor:
    """Logits (E, Q, N), given the indices of classes (E, N), supports (E, N, K) and queries (E, Q)."""
    if type(head).prototypes is Head.prototypes:
        prototypes = {name: _mean_of(values, support) for name, values in embedded.support.items()}
    else:
        with machine.autocast():
            prototypes = to_float32(
                head.prototypes({n: _rows(v, support) for n, v in embedded.support.items()})
            )
    queries = {name: _rows(values, query) for name, values in embedded.query.items()}
    return head.score(prototypes, queries, None if embedded.text is None else _rows(embedded.text, classes))


@torch.no_grad()
def score_episodes(
    head: Head,
    embedded: Embedded,
    machine: Machine,
    *,
    ways: int,
    shots: int,
    episodes: int,
    seed: int,
    keep_predictions: bool = False,
    advance: Callable[[int], None] = lambda count: None,
) -> Outcome:
    """Score the first `episodes` episodes, each with one query a class, a batch at a time.

    `keep_predictions` also keeps the answer to every query, which takes 12 bytes each.
    """
    count, device = len(embedded.pool.classes), machine.device
    truth = torch.arange(ways, device=device)
    correct = torch.empty(episodes, dtype=torch.long, device=device)
    confusion = torch.zeros(count * count, dtype=torch.long, device=device)
    loss = torch.zeros((), device=device)
    kept = (episodes if keep_predictions else 0, ways)
    queries, predicted, confidence = (
        np.empty(kept, np.int32),
        np.empty(kept, np.int32),
        np.empty(kept, np.float32),
    )

    faster = head.pool_scorer(embedded.support, embedded.query, embedded.text)
    logits_of = faster or partial(episode_logits, head, embedded, machine=machine)
    episode_bytes = (
        256 * (ways * shots + ways) ** 2 if faster else _episode_bytes(head, embedded, ways, shots)
    )

    on_cores = device.type == "cpu" and is_built_in(type(head))  # a user's head may not suit threads
    cores = min(torch.get_num_threads(), MAX_WORKERS) if on_cores else 1

    def score(part: slice) -> list[Tensor]:
        indices, size = range(episodes)[part], -(-(part.stop - part.start) // cores)
        shares = [indices[first : first + size] for first in range(0, len(indices), size)]
        found = map_on_cores(draw_and_score, shares, device) if cores > 1 else [draw_and_score(indices)]
        return [torch.cat(each) for each in zip(*found, strict=True)]

    def draw_and_score(indices: range) -> tuple[Tensor, Tensor, Tensor]:
        drawn = draw_episodes(embedded.pool, indices, ways=ways, shots=shots, seed=seed)
        classes, support, query = (
            machine.send(torch.from_numpy(np.ascontiguousarray(index)))
            for index in (drawn.classes, drawn.support, drawn.query[..., 0])
        )
        return classes, query, logits_of(classes, support, query)

    batcher = AdaptiveBatcher(cores * max(1, 2 * machine.batch_bytes // episode_bytes))
    for part, (classes, query, logits) in batcher.map(score, episodes):
        guess = logits.argmax(-1)
        correct[part] = (guess == truth).sum(1)
        predicted_class = classes.gather(1, guess)
        pairs = (classes * count + predicted_class).flatten()
        confusion.index_add_(0, pairs, torch.ones_like(pairs))
        loss += cross_entropy(logits.flatten(0, 1), truth.repeat(len(logits)), reduction="sum")
        if keep_predictions:
            queries[part], predicted[part] = query.cpu().numpy(), predicted_class.cpu().numpy()
            confidence[part] = logits.float().softmax(-1).amax(-1).cpu().numpy()
        advance(len(logits))
    if not loss.isfinite():
        raise NotFiniteError(
            f"Some scores on the {embedded.pool.split} split are not finite. Run `fsar verify` on the cache."
        )
    accuracies = correct.cpu().numpy() * (100 / ways)
    counts = confusion.view(count, count).cpu().numpy()
    return Outcome(accuracies, counts, loss.item() / (episodes * ways), queries, predicted, confidence)


def _episode_bytes(head: Head, embedded: Embedded, ways: int, shots: int) -> int:
    """Estimate an episode's memory: its embeddings, and a few frame-by-frame matrices for each pair."""
    support, query = (sum(v[0].nbytes for v in each.values()) for each in (embedded.support, embedded.query))
    gathered = 1 if type(head).prototypes is Head.prototypes else shots
    return ways * (gathered * support + query) + ways * ways * 512


def _rows(values: Tensor, index: Tensor) -> Tensor:
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def _mean_of(values: Tensor, index: Tensor) -> Tensor:
    """`values[index].mean(2)`, without ever holding the K supports of each class."""
    mean = embedding_bag(index.flatten(0, 1), values.reshape(len(values), -1), mode="mean")
    return mean.view(*index.shape[:2], *values.shape[1:])
