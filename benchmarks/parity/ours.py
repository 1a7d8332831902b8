"""What fsar gives for the cases. Each peer's module has the same functions, with the same results."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from benchmarks.parity.cases import DRAWS, LABELS, Case, Episode, new_head, seeded_weights
from benchmarks.parity.results import Results, model_results, sampling_results
from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.fit.step import rate_factor, weight_decay_of
from fsar.train.heads.tats import Tats
from fsar.train.parts.matching import otam_one_way
from fsar.train.settings.run_settings import resolve


def model(case: Case, episode: Episode) -> Results:
    head, labels = new_head(case, episode), episode.labels
    initial = {name: each.detach().clone() for name, each in head.named_parameters()}
    head.load_state_dict(seeded_weights(head))
    count = case.shots * episode.ways
    encoded = head.encode(episode.features)
    support = head.as_support({k: x[:count] for k, x in encoded.items()}, episode.text[labels[:count]])
    support = {k: x.unflatten(0, (case.shots, -1)).transpose(0, 1)[None] for k, x in support.items()}
    query = head.as_query({k: x[count:] for k, x in encoded.items()})
    logits = head.score(head.prototypes(support), {k: x[None] for k, x in query.items()}, None)[0]
    loss = cross_entropy(logits, labels[count:]) + head.auxiliary_loss(encoded, labels, episode.text)
    loss.backward()
    with torch.no_grad():
        tokens = head.encoder(episode.features)[0] if isinstance(head, Tats) else query["frames"]
    gradients = {name: each.grad for name, each in head.named_parameters()}
    results = model_results(tokens, logits, loss, gradients, initial)
    if isinstance(head, Tats):
        training = resolve({"recipe": f"{case.method}/hmdb51"}).training
        results["decay"] = np.array([weight_decay_of(*each, training) for each in head.named_parameters()])
    else:
        results["dropout"] = np.array(
            [each.p for each in head.modules() if isinstance(each, torch.nn.Dropout)]
        )
    return results


def recipe(name: str) -> Results:
    settings = resolve({"recipe": name})
    training = settings.training
    rates = [training.rate * rate_factor(step, training.steps, training) for step in range(training.steps)]
    numbers = [training.steps, training.batch, training.ways, training.queries, training.weight_decay]
    return {"rates": np.array(rates), "numbers": np.array([*numbers, getattr(settings.head, "text_loss", 1)])}


def sampling(method: str) -> Results:
    training = resolve({"recipe": f"{method}/hmdb51"}).training
    pool = EpisodePool.of("train", ((str(label), f"{row:03}", row) for row, label in enumerate(LABELS)))
    drawn = draw_episodes(pool, range(DRAWS), ways=training.ways, shots=1, queries=training.queries)
    return sampling_results(*(pool.rows[each].reshape(DRAWS, -1) for each in (drawn.support, drawn.query)))


def otam(distances: Tensor, smoothing: float) -> Tensor:
    return otam_one_way(distances, smoothing)
