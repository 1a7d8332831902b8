"""Windows that share their frames, against extraction of each window as a clip."""

import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

from fsar.jobs.detect.sliding import SlidingWindow
from fsar.jobs.detect.timeline import timeline_features, window_features
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.windows import Windows
from fsar.pipeline.encoders import dense
from fsar.pipeline.encoders.dino import DinoEncoder
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.trackers import flow
from fsar.pipeline.video.sampling import sample_arrays
from fsar.progress import Reporter
from fsar.stores.listing import Source
from tests.factories.models import save_video_model
from tests.factories.own_code import OWN_CODE
from tests.jobs.detect.conftest import acted, lossless


def extractor(tiny, **changes):
    spec = FeatureSpec(settings=replace(tiny, precision="float32", **changes))
    return VideoFeatureExtractor(spec, [layer.kind for layer in spec.layers()], torch.device("cpu"))


def assert_same(found, expected):
    for window, clip in zip(found, expected, strict=True):
        assert window.keys() == clip.keys()
        for layer in clip:
            for name, values in clip[layer].items():
                np.testing.assert_allclose(window[layer][name], values, atol=4e-3, err_msg=f"{layer} {name}")


@pytest.mark.parametrize("own_code", [False, True])
def test_windows_on_the_grid_equal_extraction(tiny, tmp_path, own_code):
    (mine := tmp_path / "mine.py").write_text(OWN_CODE)
    changes = {"encoder": (f"{mine}:Colours",), "tracker": f"{mine}:Still"} if own_code else {}
    changes |= {"video_model": str(save_video_model(tmp_path / "video"))} if own_code else {}
    features, frames = extractor(tiny, **changes), acted()[20:60]
    path, windows = lossless(tmp_path / "a.mkv", frames), Windows(window=2.2, stride=0.6)

    batches = window_features(
        features, SlidingWindow(windows, features.spec, 2.4), path, sample_arrays(frames, 10, 10)
    )

    found = [window for _, batch in batches for window in batch]
    assert_same(found, list(features.extract(windows.cut(path, 4), 4)))


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (0.5, 3), (1, 11.5), (60, None)])
def test_windows_that_do_not_overlap_equal_extraction(tiny, recording, window, stride):
    features, windows = extractor(tiny), Windows(window=window, stride=stride)
    batches = list(
        timeline_features(features, windows, [Source(recording)], Reporter(enabled=False), pytest.fail)
    )
    cut = windows.cut(recording, 12)
    assert [source for sources, _ in batches for source in sources] == cut
    assert_same([each for _, batch in batches for each in batch], list(features.extract(cut, len(cut))))


def test_each_frame_is_embedded_once_and_each_flow_is_computed_once(tiny, monkeypatch):
    embedded, dense_steps, tracker_steps = [], [], []

    def spy(owner, name, note):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: note(*given) or real(*given))

    spy(DinoEncoder, "prepare", lambda _, frames: embedded.extend(frames))
    spy(dense, "_mismatch", lambda *_: dense_steps.append(0.5))
    spy(flow, "_prefer_camera_motion", lambda *_: tracker_steps.append(1))
    features = extractor(tiny)
    sliding = SlidingWindow(Windows(window=2, stride=0.5), features.spec)

    batches = list(window_features(features, sliding, "day", sample_arrays(acted(), 10, 10)))

    assert sum(len(spans) for spans, _ in batches) == 21
    assert len(embedded) == 4 * 12
    assert sum(dense_steps) == 119
    assert len(tracker_steps) <= 2 * 119  # forwards and backwards


@pytest.mark.parametrize("fps", [3, 10, 29.97])
@pytest.mark.parametrize(
    ("window", "stride"), [(0.1, 0.1), (0.35, 0.1), (1.3, 0.3), (2, 0.25), (1, 7), (20, 1.5)]
)
def test_any_window_holds_its_own_frames_and_no_others_stay_in_memory(tiny, fps, window, stride):
    windows, count = Windows(window=window, stride=stride), round(30.4 * fps)
    sliding, alive, spans = SlidingWindow(windows, FeatureSpec(settings=tiny)), weakref.WeakSet(), []
    frames = (np.full((2, 2, 3), [*divmod(number, 256), 0], np.uint8) for number in range(count))
    for (start, end), clip in sliding.clips(sample_arrays(frames, fps, sliding.rate)):
        spans.append((start, end))
        alive.update(clip.shared)
        times = clip.frames[:, 0, 0, :2] @ [256, 1] / fps
        slack = 1 / fps + 1 / sliding.rate
        assert (times[0], times[-1]) == pytest.approx((start, end), abs=1.5 * slack)
        assert 8 <= len(times) <= 128
        assert len(clip.embedded) == 8
        assert set(clip.embedded) <= set(clip.shared)
        assert len(alive) <= (window + stride) * sliding.rate + 4
    assert spans == [each.interval for each in windows.cut("", count / fps)]
