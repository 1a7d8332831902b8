"""The few-shot methods. A new one is one file and one line in the table."""

from fsar.train.heads.base import Head
from fsar.train.heads.clip_freeze import ClipFreeze
from fsar.train.heads.clip_fsar import ClipFsar
from fsar.train.heads.clip_zero_shot import ClipZeroShot
from fsar.train.heads.dino_freeze import DinoFreeze
from fsar.train.heads.fused.head import Fused
from fsar.train.heads.mvp_shot import MvpShot
from fsar.train.heads.tats import Tats
from fsar.train.heads.trokens import Trokens
from fsar.train.heads.video_freeze import VideoFreeze

METHODS: dict[str, type[Head]] = {
    "fused": Fused,
    "trokens": Trokens,
    "tats": Tats,
    "mvp-shot": MvpShot,
    "clip-fsar": ClipFsar,
    "clip-freeze": ClipFreeze,
    "dino-freeze": DinoFreeze,
    "video-freeze": VideoFreeze,
    "clip-zero-shot": ClipZeroShot,
}
