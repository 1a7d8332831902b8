"""Extraction off the CPU. A meta tensor has no values, so reading one back fails, as does misplacing one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from fsar.pipeline.extractor import DecodedRequest, Extractor
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.transfers import Transfers
from fsar.pipeline.video.clip import DecodedClip
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName
from tests.factories.videos import moving_texture

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
APPEARANCE, MOTION = LayerName("appearance"), LayerName("motion")


def start(tiny, device, storage="float16", patches=None):
    spec = FeatureSpec(settings=replace(tiny, storage=storage, precision="float32", views=1, clip_tokens=1))
    requests = [
        DecodedRequest(
            id=str(width),
            source=Source("clip.mp4"),
            clip=DecodedClip.of(moving_texture(9, (width, 48), seed=width), np.arange(9) / 10, (width, 48)),
            layers=spec.layers() if cached is None else [MOTION],
            patches=cached,
        )
        for width, cached in ((64, patches), (80, None))
    ]
    return Extractor(spec, torch.device(device)).start(requests)


@pytest.mark.parametrize("storage", ["float16", "int8"])
def test_cached_patches_give_the_same_points_and_nothing_is_read_back_ahead_of_the_finish(tiny, storage):
    first = start(tiny, "cpu", storage)[0]()
    patches = start(tiny, "cpu")[0]()[APPEARANCE]["patches"]
    again = start(tiny, "cpu", storage, patches)[0]()
    np.testing.assert_equal(again, {MOTION: first[MOTION]})

    for finish in start(tiny, "meta", storage, patches):
        with pytest.raises(NotImplementedError, match="meta"):
            finish()


@pytest.mark.gpu
@needs_gpu
def test_a_gpu_gives_the_features_of_the_cpu(tiny):
    for on_gpu, on_cpu in zip(start(tiny, "cuda"), start(tiny, "cpu"), strict=True):
        found, expected = on_gpu(), on_cpu()
        for layer in (layer for layer in expected if layer.kind != "motion"):
            for name, values in expected[layer].items():
                np.testing.assert_allclose(found[layer][name], values, atol=0.1)  # the CPU resizes in bytes


@pytest.mark.gpu
@needs_gpu
def test_copies_stay_whole_while_the_gpu_is_behind_and_memory_is_reused():
    transfers, busy = Transfers(torch.device("cuda")), torch.zeros(4096, 4096, device="cuda")
    downloads = []
    for number in range(50):
        busy = busy @ busy
        downloads.append(transfers.download(transfers.upload(np.full(2**20, number)) + 1))
    assert [np.unique(wait()).tolist() for wait in downloads] == [[n + 1] for n in range(50)]
