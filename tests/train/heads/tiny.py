"""Small features, a small real CLIP tower, and an episode run through a head as the trainer runs it."""

from functools import cache
from types import SimpleNamespace

import safetensors.torch
import torch

from fsar.train.heads import METHODS
from fsar.train.heads.base import Inputs
from fsar.train.heads.fused.version1.head import FusedVersion1

HEADS = {**METHODS, "fused-1": FusedVersion1}
WAYS, VIDEOS, WIDTH = 3, 12, 16
LABELS = torch.arange(VIDEOS) % WAYS


@cache
def tiny_clip(kind, blocks):
    """What a `tokens` layer holds for a random tower, and the frames that the whole tower gives."""
    import open_clip

    torch.manual_seed(0)
    vit = {"layers": 3, "width": 32, "head_width": 16, "patch_size": 16, "image_size": 32}
    resnet = {"layers": [1, 1, 1, 2], "width": 4, "patch_size": None, "image_size": 64}
    config = {
        "embed_dim": WIDTH,
        "quick_gelu": True,
        "vision_cfg": vit if kind == "vit" else resnet,
        "text_cfg": {"context_length": 4, "vocab_size": 8, "width": 8, "heads": 1, "layers": 1},
    }
    visual = open_clip.CLIP(**config).visual.eval()
    for name, value in visual.state_dict().items():
        if "bn" in name and value.is_floating_point():
            value.uniform_(0.5, 1) if name.endswith(("var", "weight")) else value.normal_(0, 0.1)
    if kind == "vit":
        first = visual.transformer.resblocks[-blocks]
        kept = (*(f"transformer.resblocks.{i}." for i in range(3 - blocks, 3)), "ln_post.", "proj")
    else:
        first, kept = visual.layer4, ("layer4.", "attnpool.")
    seen = []
    first.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    side = config["vision_cfg"]["image_size"]
    with torch.no_grad():
        frames = visual(torch.randn(VIDEOS * 8, 3, side, side))
    weights = {name: value for name, value in visual.state_dict().items() if name.startswith(kept)}
    return SimpleNamespace(
        layer={"blocks": blocks, "config": config},
        tail=torch.frombuffer(bytearray(safetensors.torch.save(weights)), dtype=torch.uint8),
        tokens=seen[0].unflatten(0, (VIDEOS, 8)).half(),
        frames=frames.view(VIDEOS, 8, WIDTH),
    )


def random_features(seed=0):
    """Videos of the classes `LABELS`, which differ a little in every array, and the classes' prompts."""
    torch.manual_seed(seed)
    looks = torch.randn(WAYS, WIDTH)
    drift = 0.05 * torch.randn(WAYS, 1, 10, 2)[LABELS] + 0.05 * torch.randn(VIDEOS, 8, 10, 2)
    features = {
        "patches": (0.1 * looks[LABELS, None, None, None] + torch.randn(VIDEOS, 8, 4, 4, WIDTH)).half(),
        "frames": (2 + 0.5 * looks[LABELS, None] + torch.randn(VIDEOS, 8, WIDTH)).half(),
        "tracks": 1.6 * torch.rand(VIDEOS, 1, 10, 2) - 0.8 + drift.cumsum(1),
        "visible": torch.rand(VIDEOS, 8, 10) > 0.1,
    }
    features["seed_frame"] = torch.arange(VIDEOS * 10, dtype=torch.int16).view(VIDEOS, 10) % 9
    features["video/tokens"] = features["patches"][:, ::2]
    text = (1 + looks[:, None] + 0.1 * torch.randn(WAYS, 3, WIDTH)).half()
    gaits = (torch.rand(WAYS, 1, 4, 4, 4, 8)[LABELS] + torch.rand(VIDEOS, 6, 4, 4, 4, 8)) ** 8 / 100
    return features | {"flow": (0.01 * gaits).half()}, text


def build(method, *, calibrate=True, **settings):
    """A head, with only the features and text that it says it reads."""
    cls = HEADS[method]
    settings = cls.Settings(**settings)
    reads, layers = cls.reads(settings), {}
    features, text = random_features()
    if "tokens" in reads:
        features["tokens"], layers["tokens"] = tiny_clip("vit", 1).tokens, tiny_clip("vit", 1).layer
    features = {name: value for name, value in features.items() if name in reads}
    text = text if "text" in reads else None
    shapes = {name: tuple(value.shape[1:]) for name, value in features.items()}
    torch.manual_seed(0)
    head = cls(settings, Inputs(shapes=shapes, layers=layers, train_classes=WAYS)).eval()
    if calibrate:
        with torch.no_grad():
            head.calibrate(
                iter([{**features, "labels": LABELS}]),
                lambda name: text if name == "text" else tiny_clip("vit", 1).tail,
            )
    return head, features, text


def pick(arrays, rows):
    return {name: value[rows] for name, value in arrays.items()}


def episode(head, encoded, text, *, shots=2, ways=WAYS):
    """Logits (Q, N): the first `ways` × `shots` videos, class after class in turn, support the others."""
    count = ways * shots
    support = head.as_support(pick(encoded, slice(count)), None if text is None else text.repeat(shots, 1, 1))
    support = {name: x.unflatten(0, (shots, ways)).transpose(0, 1)[None] for name, x in support.items()}
    query = pick(head.as_query(pick(encoded, slice(count, None))), None)
    return head.score(head.prototypes(support), query, None if text is None else text[None])[0]


def loss_of(head, features, text):
    labels = torch.arange(VIDEOS, device=next(iter(features.values())).device) % WAYS
    encoded = head.encode(features)
    loss = torch.nn.functional.cross_entropy(episode(head, encoded, text), labels[2 * WAYS :])
    extra = head.auxiliary_loss(encoded, labels, text)
    return loss if extra is None else loss + extra


@torch.enable_grad()
def train(head, features, text, steps=3):
    """A few steps under autocast. Returns the names of the parameters that got a gradient."""
    reached = set()
    if head.trainable and list(head.parameters()):
        optimiser = torch.optim.Adam(head.train().parameters(), 1e-3)
        for _ in range(steps):
            optimiser.zero_grad()
            with torch.autocast("cpu"):
                loss = loss_of(head, features, text)
            loss.backward()
            optimiser.step()
            reached |= {name for name, p in head.named_parameters() if p.grad is not None and p.grad.any()}
    head.eval()
    return reached
