import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsar.errors import VideoError
from fsar.pipeline.video.clip import DecodedClip, choose_frames, scaled_size
from fsar.stores.listing import Source


def chosen(count, rate, fps=10, start=None, end=None):
    return choose_frames(np.arange(count) / rate, Source("v", start, end), fps).tolist()


@pytest.mark.parametrize(
    ("count", "rate", "expected"),
    [
        (90, 30, list(range(0, 90, 3))),
        (51, 25, [5 * n // 2 for n in range(21)]),  # of two equally near, always the earlier
        (15, 30, [0, 2, 4, 6, 8, 10, 12, 14]),  # denser, to reach 8
        (12, 5, list(range(12))),  # slower than the tracking rate: each frame once
        (1271, 30, list(range(0, 1271, 10))),  # thinned to 128
        (4, 30, [0, 0, 1, 1, 2, 2, 3, 3]),
        (1, 30, [0] * 8),
    ],
)
def test_the_frames_that_are_tracked(count, rate, expected):
    assert chosen(count, rate) == expected


def test_times_rounded_to_milliseconds_lose_no_frame():
    for count in range(8, 60):
        times = np.round(np.arange(count) / 12, 3)
        assert choose_frames(times, Source("v"), 12).tolist() == list(range(count))


def test_a_part_includes_its_start_and_not_its_end():
    assert chosen(100, 10, start=2, end=3) == list(range(20, 30))


def test_a_pause_repeats_the_frame_on_screen():
    times = np.concatenate([np.arange(31), np.arange(60, 91)]) / 30
    assert choose_frames(times, Source("v"), 10).tolist() == [*range(0, 30, 3), *[30] * 10, *range(31, 62, 3)]


def test_a_start_past_the_end_is_refused():
    with pytest.raises(VideoError, match=r"ends at 3\.00 s, before the clip's start at 5 s"):
        chosen(90, 30, start=5)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.floats(0, 3), max_size=300), st.floats(0, 1), st.floats(0.01, 500))
def test_any_timestamps_give_8_to_128_frames_in_order(gaps, share, length):
    times = np.cumsum([0.0, *gaps])
    start = share * times[-1]
    frames = choose_frames(times, Source("v", start, start + length), 10)
    assert 8 <= len(frames) <= 128
    assert (np.diff(frames) >= 0).all()
    assert times[frames[0]] <= start + 0.001
    assert times[frames[-1]] <= start + length


def test_cached_indices_run_from_first_to_last():
    clip = DecodedClip.of(np.zeros((30, 2, 2, 3), np.uint8), np.arange(30.0), (2, 2))
    assert clip.cached_indices.tolist() == [0, 4, 8, 12, 17, 21, 25, 29]


def test_only_large_frames_are_scaled():
    assert [scaled_size(*size) for size in [(320, 240), (1080, 1920), (8000, 2)]] == [
        (320, 240),
        (360, 640),
        (640, 1),
    ]
