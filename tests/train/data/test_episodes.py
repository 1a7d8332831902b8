import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fsar.errors import FsarError
from fsar.train.data.episodes import EpisodePool, _splitmix64, draw_episodes


def pool_with(counts, split="test"):
    names = [(f"c{k:03}", f"c{k:03}/{i:03}") for k, count in enumerate(counts) for i in range(count)]
    return EpisodePool.of(split, [(*name, row) for row, name in enumerate(names)])


def test_the_generator_is_splitmix64():
    # The reference implementation's first outputs from the state 1234567.
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert _splitmix64(np.uint64(1234567), np.arange(3, dtype=np.uint64)).tolist() == expected


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=2, max_size=9), st.integers(1, 4), st.integers(1, 3), st.data())
def test_an_episode_has_distinct_classes_and_videos_of_those_classes(extra, shots, queries, data):
    pool = pool_with([shots + queries + more for more in extra])
    ways = data.draw(st.integers(2, len(extra)))
    episodes = draw_episodes(pool, range(20), ways=ways, shots=shots, queries=queries)
    assert episodes.support.shape == (20, ways, shots)
    videos = np.concatenate([episodes.support, episodes.query], -1)
    assert (pool.labels[videos] == episodes.classes[..., None]).all()
    assert all(len(set(each.ravel())) == ways * (shots + queries) for each in videos)
    assert all(len(set(each)) == ways for each in episodes.classes)


def test_an_episode_depends_on_its_index_and_not_on_those_drawn_with_it():
    pool = pool_with([7] * 8)
    many, one = (draw_episodes(pool, indices, ways=5, shots=2) for indices in (range(100), range(63, 64)))
    assert (many.support[63] == one.support[0]).all()
    assert (many.query[63] == one.query[0]).all()
    for other in (
        draw_episodes(pool, range(100), ways=5, shots=2, seed=1),
        draw_episodes(pool_with([7] * 8, "val"), range(100), ways=5, shots=2),
    ):
        assert (other.support != many.support).mean() > 0.9


def test_the_order_of_the_rows_changes_no_episode():
    pool = pool_with([5, 6, 7])
    rows = random.Random(0).sample(range(18), 18)
    videos = sorted(
        ((name[:4], name, row) for name, row in zip(pool.ids, rows, strict=True)), key=lambda v: v[2]
    )
    shuffled = EpisodePool.of("test", videos)
    a, b = (np.array(p.ids)[draw_episodes(p, range(30), ways=2, shots=3).support] for p in (pool, shuffled))
    assert (a == b).all()
    assert shuffled.rows.tolist() == rows


def test_every_possible_episode_is_about_equally_likely():
    episodes = draw_episodes(pool_with([3, 3, 3]), range(43_200), ways=2, shots=1)
    counts = Counter(map(tuple, np.concatenate([episodes.support, episodes.query], 1)[..., 0].tolist()))
    assert len(counts) == 6 * 6 * 6  # ordered pairs of classes, and of videos in each
    chi_squared = sum((count - 200) ** 2 / 200 for count in counts.values())
    assert 150 < chi_squared < 290  # 215 degrees of freedom


def test_too_few_classes_or_clips_are_refused_by_name():
    with pytest.raises(FsarError, match=r"5-way episode needs 5 classes.*test split has 3.*--ways 3"):
        pool_with([9, 9, 9]).check(5, 1)
    with pytest.raises(FsarError, match=r"needs 6 clips.*'c001' has 4.*--shots 3"):
        pool_with([9, 4, 9]).check(2, 5)
    with pytest.raises(FsarError, match="'empty' has 0"):
        EpisodePool.of("test", [("a", "1", 0), ("a", "2", 1)], ["empty"]).check(2, 1)
