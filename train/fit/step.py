"""One update of a head: its episodes, loss, optimiser and learning rate. It never waits for the GPU."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from fsar.hardware import out_of_memory, release_memory
from fsar.train.data.episodes import derive_seed, draw_episodes
from fsar.train.data.loader import PREFETCH_BATCHES, Batch, Batches, BatchRequest, VideoLoader
from fsar.train.evaluation.scoring import to_float32
from fsar.train.fit.convergence import LOWER_RATE
from fsar.train.fit.plan import Plan
from fsar.train.heads.base import Embedding, Head
from fsar.train.settings.run_settings import TrainSettings

PEAK_OVER_SAVED = 1.25
"""A backward pass needs room for its own work, beside the tensors that the forward pass saved for it."""


class PassTooLargeError(MemoryError):
    """A step ran out of memory before it changed anything, so it can be repeated."""


def rate_factor(step: int, steps: int, settings: TrainSettings) -> float:
    """The factor of the learning rates in update `step`, counted from 0, of `steps`."""
    epochs = settings.rate_epochs or steps
    done = step * epochs // steps / epochs
    if done < settings.warmup:
        return settings.warmup_start + (1 - settings.warmup_start) * done / settings.warmup
    if settings.schedule == "steps":
        return 0.1 ** sum(done >= milestone for milestone in settings.milestones)
    return (1 + math.cos(math.pi * (done - settings.warmup) / (1 - settings.warmup))) / 2


def weight_decay_of(name: str, parameter: Tensor, settings: TrainSettings) -> float:
    decays = parameter.ndim > 1 or (settings.decay_biases and not name.endswith(".token"))
    return settings.weight_decay if decays else 0.0


def head_state(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The head's part of `Stepper.state`."""
    return {name.removeprefix("head/"): value for name, value in state.items() if name.startswith("head/")}


class Stepper:
    """Updates a head. Step n depends on the seed, n and the state before it, so a run resumes exactly.

    A step accumulates passes of whole episodes. A pass that does not fit in memory encodes its videos in
    chunks, and again in the backward pass. That changes neither what is drawn nor the gradient.
    """

    def __init__(self, head: Head, videos: VideoLoader, plan: Plan, settings: TrainSettings) -> None:
        self.head, self.videos, self.plan, self.settings = head, videos, plan, settings
        self.machine = videos.machine
        self.lowered = False
        """Whether a run that follows validation has reached its first plateau."""
        self._text = videos.text()
        self._truth = torch.arange(plan.ways * plan.queries, device=self.machine.device) // plan.queries
        episode_bytes = plan.ways * (settings.shots + plan.queries) * videos.video_bytes
        together = max(1, self.machine.batch_bytes // episode_bytes)
        self._parts = [range(settings.batch)[i : i + together] for i in range(0, settings.batch, together)]

        self._parameters = {name: each for name, each in head.named_parameters() if each.requires_grad}
        pretrained = set(head.pretrained_parameters())
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for name, each in self._parameters.items():
            rate = settings.clip_rate if each in pretrained else settings.rate
            groups.setdefault((rate, weight_decay_of(name, each, settings)), []).append(each)
        self.optimizer = (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(
            [
                {"params": params, "peak": rate, "weight_decay": decay}
                for (rate, decay), params in groups.items()
            ],
            fused=self.machine.device.type in ("cpu", "cuda"),
        )

        self.pass_videos = len(self._parts[0]) * plan.ways * (settings.shots + plan.queries)
        self._video_peak = PEAK_OVER_SAVED * max(self._saved_bytes(2) - self._saved_bytes(1), 1)
        # The gradients, Adam's two moments, and the batches in use and read ahead.
        self._fixed_bytes = 3 * sum(each.nbytes for each in self._parameters.values())
        self._fixed_bytes += (PREFETCH_BATCHES + 1) * self.pass_videos * videos.video_bytes
        self.chunks = 1
        if self.step_bytes > self.machine.free_bytes():
            release_memory()  # what an earlier run in this process freed may still count as used
            fitting = max((self.machine.free_bytes() - self._fixed_bytes) // self._video_peak, 1)
            self.chunks = math.ceil(self.pass_videos / fitting)

    @property
    def step_bytes(self) -> int:
        """About how much of the device's memory a step needs."""
        return self._fixed_bytes + int(math.ceil(self.pass_videos / self.chunks) * self._video_peak)

    def split_further(self) -> bool:
        """Halve the chunks' size, or return False where it is one video already."""
        before, self.chunks = self.chunks, min(2 * self.chunks, self.pass_videos)
        return self.chunks > before

    def rate_factor(self, step: int) -> float:
        """A run that follows validation warms up until its first one."""
        if self.plan.interval is None:
            return rate_factor(step, self.plan.steps, self.settings)
        start = self.settings.warmup_start
        return LOWER_RATE if self.lowered else min(start + (1 - start) * step / self.plan.interval, 1)

    def batches(self, start: int) -> Batches:
        """The batches for `step`, from step `start` on. Each has a pass's supports, then its queries."""
        return self.videos.batches(self._batch_requests(start))

    def step(self, step: int, batches: Iterator[Batch]) -> Tensor:
        """Make update `step`. Returns its loss and its accuracy in percent, (2,), still on the device."""
        settings = self.settings
        self.head.train()
        self.machine.seed(derive_seed(settings.seed, "dropout", step))
        totals = torch.zeros(2, device=self.machine.device)
        try:
            for part in self._parts:
                loss, accuracy = self._loss(next(batches), len(part))
                share = len(part) / settings.batch
                (loss * share).backward()  # type: ignore[no-untyped-call]
                totals += share * torch.stack([loss.detach(), accuracy])
        except Exception as error:
            self.optimizer.zero_grad()
            if out_of_memory(error):
                raise PassTooLargeError from error
            raise
        if settings.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(self._parameters.values(), settings.max_grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * self.rate_factor(step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return totals

    def state(self) -> dict[str, Tensor]:
        """The head's and the optimiser's tensors."""
        state = {f"head/{name}": value for name, value in self.head.state_dict().items()}
        for index, values in self.optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{name}": value for name, value in values.items()}
        return state

    def load_optimizer(self, state: Mapping[str, Tensor]) -> None:
        """Take the optimiser's part of a `state`. `head_state` gives the other part."""
        moments: dict[int, dict[str, Tensor]] = {}
        for key, value in state.items():
            if key.startswith("optimizer/"):
                _, index, name = key.split("/")
                moments.setdefault(int(index), {})[name] = value.clone()
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    def _batch_requests(self, start: int) -> Iterator[BatchRequest]:
        plan, settings = self.plan, self.settings
        for step in range(start, plan.steps):
            episodes = draw_episodes(
                plan.train,
                range(step * settings.batch, (step + 1) * settings.batch),
                ways=plan.ways,
                shots=settings.shots,
                queries=plan.queries,
                seed=settings.seed,
            )
            for part in self._parts:
                positions = np.concatenate([episodes.support[part].ravel(), episodes.query[part].ravel()])
                yield BatchRequest(positions, derive_seed(settings.seed, "views", step, part.start))

    @torch.enable_grad()
    def _saved_bytes(self, count: int) -> int:
        """The bytes of activations that encoding `count` videos saves for the backward pass."""
        (batch,) = self.videos.batches([BatchRequest(np.zeros(count, np.int64))])
        del batch["labels"]
        saved: set[torch.UntypedStorage] = set()
        self.head.eval()  # so that no running statistic changes
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.add(x.untyped_storage()), lambda x: x):
            self._encode(batch)
        return sum(storage.nbytes() for storage in saved)

    def _encode(self, features: Batch) -> Embedding:
        with self.machine.autocast():
            return self.head.encode(features)

    def _encode_in_chunks(self, features: Batch) -> Embedding:
        """The last chunk keeps its activations, since the backward pass starts with it."""
        if self.chunks == 1:
            return self._encode(features)
        split = zip(*(value.chunk(self.chunks) for value in features.values()), strict=True)
        *others, last = (dict(zip(features, values, strict=True)) for values in split)
        parts = [
            *(checkpoint(self._encode, each, use_reentrant=False) for each in others),
            self._encode(last),
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _loss(self, batch: Batch, episodes: int) -> tuple[Tensor, Tensor]:
        head, text, labels = self.head, self._text, batch.pop("labels")
        shape = (episodes, self.plan.ways, self.settings.shots)
        count = math.prod(shape)
        encoded = self._encode_in_chunks(batch)
        with self.machine.autocast():
            own_text = None if text is None else text[labels[:count]]
            support = head.as_support({name: value[:count] for name, value in encoded.items()}, own_text)
            query = head.as_query({name: value[count:] for name, value in encoded.items()})
            prototypes = head.prototypes(
                {n: torch.unflatten(v, 0, shape) for n, v in to_float32(support).items()}
            )
            auxiliary = head.auxiliary_loss(encoded, labels, text)
        logits = head.score(
            to_float32(prototypes),
            {name: torch.unflatten(value, 0, (episodes, -1)) for name, value in to_float32(query).items()},
            None if text is None else text[labels[:count].view(shape)[..., 0]],
        ).flatten(0, 1)
        truth = self._truth.repeat(episodes)
        loss = cross_entropy(logits, truth)
        accuracy = 100 * (logits.argmax(1) == truth).float().mean()
        return (loss if auxiliary is None else loss + auxiliary.float()), accuracy
