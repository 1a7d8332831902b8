"""What the released CLIP-FSAR code gives for the cases, through its own training loop."""

import random
import sys
from contextlib import chdir, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import numpy as np
import packaging.version
import torch
from torch import Tensor

from benchmarks.parity.cases import DRAWS, LABELS, Case, Episode, new_head, seeded_weights
from benchmarks.parity.results import Results, model_results, sampling_results

FOLDERS = {"kinetics": "kinetics100", "ssv2-small": "ssv2_small", "ssv2": "ssv2_full"}
UNUSED = (
    "ipdb oss2 pkg_resources utils utils.bucket utils.checkpoint utils.distributed utils.logging "
    "utils.meters utils.metrics utils.misc utils.registry models models.base.backbone "
    "models.base.base_blocks models.base.builder models.utils.losses models.utils.optimizer "
    "datasets.base.base_dataset datasets.base.builder datasets.utils.mixup datasets.utils.random_erasing "
    "datasets.utils.transformations"
)
"""Modules for decoding, logging and clusters. Mocks replace them, so their packages need not be installed."""
LAYER = "context2.layers.0"
NAMES = {
    "attention.0.norm": [f"{LAYER}.0.norm"],
    "attention.0.qkv": [f"{LAYER}.0.fn.to_{part}" for part in "qkv"],
    "attention.0.out": [f"{LAYER}.0.fn.to_out.0"],
    "feed_forward.up": [f"{LAYER}.1.net.0"],
    "feed_forward.out": [f"{LAYER}.1.net.3"],
}


def their_names(name: str) -> list[str]:
    layer, _, kind = name.rpartition(".")
    return [f"{each}.{kind}" for each in NAMES[layer]] if layer else [name]


class ClipFsarPeer:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        self.heads = self._load("models/base/few_shot.py")

    def _load(self, file: str) -> dict[str, Any]:
        """Run one file, and return its names. Its registries leave each class as it is."""
        mock = MagicMock(BaseVideoDataset=object, packaging=packaging)
        mock.HEAD_REGISTRY.register = mock.DATASET_REGISTRY.register = lambda: lambda cls: cls
        mock.misc.get_num_gpus.return_value = 0
        sys.modules.update(mocks := dict.fromkeys(UNUSED.split(), mock))
        names = {"__file__": str(self.checkout / file)}
        try:
            exec(compile((self.checkout / file).read_text("utf-8"), file, "exec"), names)
        finally:
            for name in mocks:
                del sys.modules[name]
        return names

    def _config(self, benchmark: str = "hmdb51") -> Any:
        folder = Path("configs/projects/CLIPFSAR", FOLDERS.get(benchmark, benchmark))
        with chdir(self.checkout), patch("sys.argv", ["", "--cfg", str(next(folder.glob("*1shot*")))]):
            return self._load("utils/config.py")["Config"]()

    def model(self, case: Case, episode: Episode) -> Results:
        """It gets our frame and text embeddings in place of CLIP's. Dropout is off on both sides."""
        head, labels, frames = new_head(case, episode), episode.labels, episode.features["frames"].float()
        config, count = self._config(), case.shots * episode.ways
        config.VIDEO.HEAD.BACKBONE_NAME = {512: "ViT-B/16", 1024: "RN50"}[frames.shape[-1]]
        config.TRAIN.MERGE_BEFORE = case.settings.get("merge") == "before"
        config.TRAIN.USE_CLASSIFICATION_VALUE = head.settings.text_loss
        config.TRAIN.BATCH_SIZE = config.TRAIN.BATCH_SIZE_PER_TASK = 1
        clip = SimpleNamespace(visual=torch.nn.Identity(), encode_text=lambda _: episode.text[:, 0])
        with patch.dict(self.heads, load=lambda *_, **__: (clip, None), tokenize=MagicMock()):
            model = self.heads["CNN_OTAM_CLIPFSAR"](config)
        dropouts = [each for each in model.modules() if isinstance(each, torch.nn.Dropout)]
        dropout = np.array([each.p for each in dropouts])
        for each in dropouts:
            each.p = 0
        weights = seeded_weights(head)
        theirs = {name: [model.get_parameter(each) for each in their_names(name)] for name in weights}
        if set(model.parameters()) != {each for parts in theirs.values() for each in parts}:
            raise ValueError("The peer trains other parameters than ours.")
        initial = {name: torch.cat(parts).detach() for name, parts in theirs.items()}
        for name, parts in theirs.items():
            for each, values in zip(parts, weights[name].flatten().chunk(len(parts)), strict=True):
                each.data = values.view_as(each)

        task = {"support_set": frames[:count].flatten(0, 1), "target_set": frames[count:].flatten(0, 1)}
        for role, part in (("support", labels[:count]), ("target", labels[count:])):
            task |= {f"{role}_labels": part, f"real_{role}_labels": part}
        seen: dict[str, Tensor] = {}
        model.register_forward_hook(lambda _, __, output: seen.update(logits=output["logits"]))
        # The queries pass through the layer first.
        model.context2.register_forward_hook(lambda _, __, x: seen.update(tokens=seen.get("tokens", x)))
        training = self._load("runs/train_net_few_shot.py")
        training["math"] = SimpleNamespace(isnan=lambda loss: seen.update(loss=loss))
        optimizer = MagicMock(**{"step.side_effect": StopIteration})
        with suppress(StopIteration):  # just before the update
            training["train_epoch"]([task], model, None, optimizer, MagicMock(), 0, None, config)
        gradients = {name: torch.cat([each.grad for each in parts]) for name, parts in theirs.items()}
        return model_results(**seen, gradients=gradients, initial=initial) | {"dropout": dropout}

    def recipe(self, name: str) -> Results:
        """An update's rate is read at the first of its iterations. Their loop counts each epoch twice."""
        config = self._config(name.partition("/")[2])
        train, length = config.TRAIN, config.SOLVER.STEPS_ITER
        rate_at = self._load("models/utils/lr_policy.py")["get_lr_at_epoch"]
        updates = range(0, train.NUM_TRAIN_TASKS, train.BATCH_SIZE_PER_TASK)
        rates = [rate_at(config, i // length + i / length) for i in updates]
        numbers = [len(rates), config.NUM_GPUS * train.BATCH_SIZE_PER_TASK, train.WAY, train.QUERY_PER_CLASS]
        numbers += [float(config.SOLVER.WEIGHT_DECAY), train.USE_CLASSIFICATION_VALUE]
        return {"rates": np.array(rates), "numbers": np.array(numbers)}

    def sampling(self, method: str) -> Results:
        rows = [np.flatnonzero(label == LABELS) for label in np.unique(LABELS)]
        split = SimpleNamespace(
            get_unique_classes=lambda: range(len(rows)), get_num_videos_for_class=lambda n: len(rows[n])
        )
        data = SimpleNamespace(cfg=self._config(), split="train", split_dataset="train", split_few_shot=split)
        data.get_seq = lambda label, index: (torch.tensor([rows[label][index]]), None)
        draw = self._load("datasets/base/ssv2_few_shot.py")["Ssv2_few_shot"].__getitem__
        random.seed(0)
        episodes = [draw(data, index) for index in range(DRAWS)]
        return sampling_results(
            *(np.stack([x[role] for x in episodes]) for role in ("support_set", "target_set"))
        )

    def otam(self, distances: Tensor, smoothing: float) -> Tensor:
        return self.heads["OTAM_cum_dist_v2"](distances, smoothing)
