"""A head joined to the layers of a cache that it reads."""

import shlex
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from fsar.errors import UsageError
from fsar.stores.cache import Cache
from fsar.train.data.episodes import EpisodePool, derive_seed
from fsar.train.data.layer_choice import (
    Layers,
    choose_layers,
    kind_of,
    match_layers,
    stored_name,
    wanted_layers,
)
from fsar.train.data.loader import VideoLoader
from fsar.train.data.points import POINT_AXIS
from fsar.train.heads.base import Head, Inputs
from fsar.train.heads.fused.version1.head import FusedVersion1
from fsar.train.heads.trokens import TrokensSettings
from fsar.train.machine import Machine
from fsar.train.runs import Run
from fsar.train.settings.run_settings import Settings


def layers_for(cache: Cache, settings: Settings) -> Layers:
    wanted = wanted_layers(settings.head_class, settings.head, settings.layers)
    return choose_layers(cache, wanted, settings.layers.variant)


def with_layer_defaults(settings: Settings, given: Collection[str], cache: Cache, layers: Layers) -> Settings:
    """Turn the point mask off where the cache has no seed frames, unless it is among the `given` settings."""
    if "point_mask" not in given and _lacks_seed_frames(settings, cache, layers):
        return settings.updated({"point_mask": False, **asdict(settings.machine)})
    return settings


def _lacks_seed_frames(settings: Settings, cache: Cache, layers: Layers) -> bool:
    is_trokens = isinstance(settings.head, TrokensSettings) and "motion" in layers
    return is_trokens and "seed_frame" not in cache.layer(layers["motion"]).arrays


def version_notes(settings: Settings, cache: Cache, layers: Layers) -> list[str]:
    """Return a notice if `trokens` or `fused` has to do without a part, because the cache is older."""
    if _lacks_seed_frames(settings, cache, layers):
        return [
            "This cache lacks the frames in which its points were seeded, so point_mask is false. To add "
            f"them, run the `fsar extract` command of its layer {layers['motion']} with --redo motion."
        ]
    if settings.head_class is not FusedVersion1 or "dense" in cache.kinds:
        return []
    return [
        "This cache lacks dense motion, so version 1 of fused is used. For version 2, add it with: "
        + cache.extract_command("--dense")
    ]


def prompt_note(run: Run, cache: Cache, layers: Layers) -> str:
    """A line for the user, if a run reads class names and the cache now has other prompts for them."""
    if "text" not in run.settings.head_class.reads(run.settings.head):
        return ""
    trained = run.layers["clip"].get("prompts", [])
    if trained == cache.layer(layers["clip"]).settings.get("prompts", []):
        return ""
    flags = shlex.join(word for each in trained for word in ("--prompt", each))
    return (
        f"{run.path} was trained with other prompts than the cache's. To restore them, extract with {flags}"
    )


def inputs_for(cache: Cache, layers: Layers, settings: Settings, train_classes: int) -> Inputs:
    """The shapes and layers that the head is built for. Its setting `points` shortens the point axis."""
    points = getattr(settings.head, "points", None)
    shapes = {}
    for name in settings.head_class.reads(settings.head):
        layer = layers[kind_of(name)]
        if name == "text":
            continue
        shape = list(cache.spec(layer, stored_name(name)).shape)
        if points is not None and name in POINT_AXIS:
            if points > (cached := shape[POINT_AXIS[name] - 1]):
                raise UsageError(
                    f"The setting points is {points}, but layer {layer} of {cache.location} has {cached}. "
                    f"Use at most that, or add more with `fsar extract --variant {points} --points {points}` "
                    f"and choose them with --set tracked_points={points}."
                )
            shape[POINT_AXIS[name] - 1] = points
        shapes[name] = tuple(shape)
    recorded = {kind: cache.layer(name).settings for kind, name in layers.items()}
    return Inputs(shapes=shapes, layers=recorded, train_classes=train_classes)


def new_head(settings: Settings, inputs: Inputs, machine: Machine) -> Head:
    """An untrained head on the machine's device. Its weights depend on the seed alone."""
    with machine.session():
        machine.seed(derive_seed(settings.training.seed, "start"))
        return settings.head_class(settings.head, inputs).to(machine.device)


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    method: str
    head: Head
    cache: Cache
    layers: Layers
    machine: Machine
    train_classes: tuple[str, ...] = ()
    train_digests: frozenset[str] = frozenset()

    @classmethod
    def new(
        cls, cache: Cache, layers: Layers, settings: Settings, machine: Machine, classes: tuple[str, ...] = ()
    ) -> Self:
        """The untrained head for these training classes."""
        return cls(
            method=settings.method,
            head=new_head(settings, inputs_for(cache, layers, settings, len(classes)), machine),
            cache=cache,
            layers=layers,
            machine=machine,
            train_classes=classes,
        )

    @classmethod
    def trained(cls, cache: Cache, run: Run, machine: Machine, variant: str | None = None) -> Self:
        """A run's head, on the layers of `cache` that have the features that it was trained on."""
        return cls(
            method=run.method,
            layers=match_layers(cache, run.layers, run.path, variant),
            head=run.head(machine.device),
            cache=cache,
            machine=machine,
            train_classes=tuple(run.record.plan["train_classes"]),
            train_digests=frozenset(run.record.plan.get("train_digests", "").split()),
        )

    def videos(self, pool: EpisodePool, *, use_views: bool = False, draw_points: bool = False) -> VideoLoader:
        settings = self.head.settings
        return VideoLoader(
            self.cache,
            self.layers,
            self.head.reads(settings),
            pool,
            self.machine,
            points=getattr(settings, "points", None),
            use_views=use_views,
            draw_points=draw_points,
        )

    @cached_property
    def parameters(self) -> int:
        return sum(each.numel() for each in self.head.parameters() if each.requires_grad)

    def flops(self, videos: VideoLoader) -> int:
        """The head's multiplications and additions in matrix products, for one query video."""
        from torch.utils.flop_counter import FlopCounterMode  # it imports triton, which is slow

        (batch,) = videos.in_order(torch.zeros(1, dtype=torch.long).numpy())
        del batch["labels"]
        # The counter does not know every fused kernel, and fails on views of parameters under `no_grad`.
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.head.eval().as_query(self.head.encode(batch))
        return int(counter.get_total_flops())
