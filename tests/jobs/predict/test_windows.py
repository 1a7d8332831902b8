import pytest

from fsar.errors import UsageError, VideoError
from fsar.jobs.predict.windows import Windows


@pytest.mark.parametrize(
    ("window", "stride", "spans"),
    [
        (1, None, [(0, 1), (0.5, 1.5), (1, 2), (1.5, 2.5)]),
        (1, 1, [(0, 1), (1, 2), (1.5, 2.5)]),
        (0.5, 2, [(0, 0.5), (2, 2.5)]),
        (2.5, None, [(0, 2.5)]),
        (60, None, [(0, 2.5)]),
    ],
)
def test_windows_reach_the_end_at_full_length(window, stride, spans):
    assert [
        (each.start, each.end) for each in Windows(window=window, stride=stride).cut("a.mp4", 2.5)
    ] == spans


@pytest.mark.parametrize(
    "given", [(0, None), (-1, 1), (float("nan"), 1), (float("inf"), 1), (1, 0), (None, 1)]
)
def test_impossible_windows_are_refused(given):
    with pytest.raises(UsageError, match=r"--window|--stride"):
        Windows.given(*given)


def test_too_many_windows_are_refused():
    with pytest.raises(VideoError, match="over the limit"):
        Windows(window=1).cut("long.mp4", 1e9)
