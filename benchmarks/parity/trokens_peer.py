"""What the released Trokens code gives for the cases, through its own training loop."""

import re
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import numpy as np
import torch

from benchmarks.parity.cases import DRAWS, LABELS, Case, Episode, new_head, seeded_weights
from benchmarks.parity.results import Results, model_results, sampling_results
from benchmarks.trokens_checkout import build_model, import_tool, read_config
from fsar.train.parts.motion import displacement, hod

CONFIGS = {
    "hmdb51": "hmdb",
    "ucf101": "ucf",
    "kinetics": "k400",
    "ssv2-small": "ssv2_small",
    "ssv2": "ssv2_full",
}
NAMES = {
    r"^encoder\.(transformer\.)?": "",
    r"^token": "cls_token",
    r"^align\.(space|time).*": r"\1_pos_embed",
    r"^(intra|inter)\.fc": r"\1.fc2.c_fc",
    r"^(intra|inter)\.out": r"\1.fc2.c_proj",
    r"^(intra|inter)\.norm": r"\1.ln2",
    r"^intra": "hod_motion_module",
    r"^inter": "cross_motion_module",
    r"time\.0\.norm": "temporal_norm1",
    r"time\.0": "temporal_attn",
    r"time\.1": "temporal_fc",
    r"space\.norm": "norm1",
    r"space\.": "attn.",
    r"attn\.out": "attn.proj",
    r"mlp\.norm": "norm2",
    r"mlp\.up": "mlp.0.fc1",
    r"mlp\.out": "mlp.0.fc2",
    r"^classifier\.0": "pre_logits.fc",
    r"^classifier\.2": "head",
}
"""Substitutions, in order, that turn the name of our parameter into theirs."""


def their_name(name: str) -> str:
    for pattern, replacement in NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


class TrokensPeer:
    def __init__(self, checkout: Path) -> None:
        self.checkout, self.training = checkout, import_tool(checkout, "train_few_shot")

    def model(self, case: Case, episode: Episode) -> Results:
        """It gets our patches in place of its backbone's, and our HoD, which follows the paper."""
        head, labels, features = new_head(case, episode), episode.labels, episode.features
        config = read_config(self.checkout, width=episode.width, points=features["tracks"].shape[2])
        config.NUM_GPUS, config.TRAIN.MIXED_PRECISION, config.MODEL.NUM_CLASSES = 0, False, episode.ways
        config.MODEL.APPEARANCE_MODULE_DISABLE = not case.settings.get("appearance", True)
        modules = config.MODEL.MOTION_MODULE
        modules.USE_CROSS_MOTION_MODULE = modules.USE_HOD_MOTION_MODULE = case.method == "trokens"
        model = build_model(config, MagicMock())
        model.get_dino_features = lambda _: features["patches"].float()
        weights = seeded_weights(head)
        theirs = {name: model.get_parameter(their_name(name)) for name in weights}
        initial = {name: each.detach().clone() for name, each in theirs.items()}
        for name, each in theirs.items():
            each.data = weights[name].view_as(each)

        seeded = import_module("trokens.datasets.point_sampler").get_point_query_mask
        metadata = {
            "pred_tracks": features["tracks"],
            "pred_visibility": features["visible"].clone(),
            "pred_query_mask": torch.tensor(
                np.stack([seeded(x, np.ones(8)) for x in features["seed_frame"]])
            ),
            "hod_feat": hod(displacement(features["tracks"], 1), 32).transpose(1, 2),
            "batch_label": labels,
            "sample_type": np.where(np.arange(len(labels)) < case.shots * episode.ways, "support", "query"),
        }
        seen, score = {}, self.training.process_patch_tokens
        model.register_forward_hook(lambda _, __, output: seen.update(tokens=output[1]))
        optimizer = self.training.optim.construct_optimizer(model, config)
        scaler = MagicMock(
            scale=lambda loss: seen.setdefault("loss", loss), **{"step.side_effect": StopIteration}
        )
        with (
            patch.object(
                self.training, "process_patch_tokens", lambda *x: seen.setdefault("logits", score(*x))
            ),
            suppress(StopIteration),  # just before the update
        ):
            batch = None, labels, None, metadata
            self.training.train_epoch([batch], model, optimizer, scaler, MagicMock(), 0, config)
        if {each for each in model.parameters() if each.grad is not None} != set(theirs.values()):
            raise ValueError("The peer trains other parameters than ours.")
        decay = {each: group["weight_decay"] for group in optimizer.param_groups for each in group["params"]}
        gradients = {name: each.grad for name, each in theirs.items()}
        results = model_results(**seen, gradients=gradients, initial=initial)
        return results | {"decay": np.array([decay[each] for each in theirs.values()])}

    def recipe(self, name: str) -> Results:
        benchmark = name.partition("/")[2]
        config = read_config(self.checkout, CONFIGS.get(benchmark, benchmark))
        solver, few_shot = config.SOLVER, config.FEW_SHOT
        by_epoch = [self.training.optim.get_epoch_lr(n, config)["lr"] for n in range(solver.MAX_EPOCH)]
        rates = np.repeat(by_epoch, few_shot.TRAIN_EPISODES)
        numbers = [len(rates), config.NUM_GPUS, few_shot.N_WAY, few_shot.TRAIN_QUERY_PER_CLASS]
        return {
            "rates": rates,
            "numbers": np.array([*numbers, solver.WEIGHT_DECAY, few_shot.CLASS_LOSS_LAMBDA]),
        }

    def sampling(self, method: str) -> Results:
        sampler = import_module("trokens.datasets.custom_sampler").FewShotEpisodeSampler
        episodes = list(
            islice(sampler(SimpleNamespace(_labels=LABELS), read_config(self.checkout), "train"), DRAWS)
        )
        roles = (
            [[row for row, _, role in each if role == name] for each in episodes]
            for name in ("support", "query")
        )
        return sampling_results(*map(np.array, roles))
