import numpy as np
import pytest

from fsar.jobs.detect.smoothing import LAG, ScoredWindow, Smoothing, find_segments

A, B, NONE = np.eye(3)


def windows_over(script, total):
    """Windows of 2 s whose scores are the shares of their time. `script` has (start, end, scores)."""
    for start in range(total - 1):
        shares = (max(min(end, start + 2) - max(begin, start), 0) / 2 * row for begin, end, row in script)
        yield ScoredWindow(start, start + 2, sum(shares))


def spans(windows, reach=0):
    return [
        (each.label, each.start, each.end)
        for each in find_segments("day", "ab", windows, Smoothing(0.5, reach))
    ]


def test_boundaries_are_finer_than_the_stride_and_unrelated_time_has_no_segment():
    script = [(0, 4.3, A), (4.3, 9.6, B), (9.6, 14.2, NONE), (14.2, 20, A)]
    labels, starts, ends = zip(*spans(windows_over(script, 20)), strict=True)
    assert labels == ("a", "b", "a")
    assert starts == pytest.approx([0, 4.3, 14.2], abs=0.11)
    assert ends == pytest.approx([4.3, 9.6, 20], abs=0.11)


def test_one_doubtful_window_does_not_split_a_segment():
    windows = [ScoredWindow(i / 2, i / 2 + 2, 0.3 * A + 0.7 * B if i == 9 else A) for i in range(20)]
    (segment,) = find_segments("day", "ab", windows, Smoothing(0.5))
    assert (segment.label, segment.start, segment.end) == ("a", 0, 11.5)
    assert segment.score == pytest.approx(1 - 0.7 * 0.5 / 11.5, abs=1e-3)


def test_a_recording_of_one_window_or_of_none():
    assert spans([ScoredWindow(0, 0.04, B)]) == [("b", 0, 0.04)]
    assert spans([ScoredWindow(0, 1, NONE)]) == spans([]) == []


def test_a_segment_comes_soon_after_its_end_even_if_what_follows_is_a_tie():
    windows = windows_over([(0, 5, A), (5, 1000, (B + NONE) / 2)], 1000)
    assert next(find_segments("day", "ab", windows, Smoothing(0.5))).label == "a"
    assert next(windows).start <= 5 + LAG + 1


def test_reach_widens_a_class_into_unrelated_time_and_not_into_another_class():
    script = [(0, 4.3, A), (4.3, 9.6, B), (9.6, 14.2, NONE), (14.2, 20, A)]
    _, starts, ends = zip(*spans(windows_over(script, 20), reach=0.5), strict=True)
    assert starts == pytest.approx([0, 4.3, 13.7], abs=0.11)
    assert ends == pytest.approx([4.3, 10.1, 20], abs=0.11)
