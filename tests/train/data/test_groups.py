"""Episodes, plans and scores on caches whose clips share recordings."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import fsar
from fsar.stores.cache import open_cache
from fsar.train.data.episodes import EpisodePool, draw_episodes
from fsar.train.data.loader import pool_of
from fsar.train.fit.plan import fingerprint
from fsar.train.fit.training import TrainingJob
from tests.factories.caches import make_cache


def pool_with(groups):
    names = [(f"c{k}", f"c{k}/{i:02}") for k, each in enumerate(groups) for i in range(len(each))]
    pool = EpisodePool.of("test", [(*name, row) for row, name in enumerate(names)])
    return replace(pool, groups=np.concatenate(groups))


def cut(cache, file_of):
    """Make the clips separate parts of a few files."""
    for index, row in enumerate(cache.manifest.rows):
        row.path, row.start, row.end = f"/long/{file_of(index, row)}.mp4", 3.0 * index, 3.0 * index + 2
    return cache


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.integers(0, 4), min_size=6, max_size=9), min_size=2, max_size=4),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_no_query_shares_a_recording_with_a_support_of_its_class(groups, shots, queries):
    pool, sizes = pool_with(groups), {"ways": 2, "shots": shots, "queries": queries}
    assert pool.most_shots == min(len(each) - min(map(each.count, each)) for each in groups)
    assume(pool.most_shots >= shots)
    drawn = draw_episodes(pool, range(50), **sizes)
    assert drawn.query.shape == (50, 2, queries)
    assert (pool.groups[drawn.query][..., None] != pool.groups[drawn.support][..., None, :]).all()
    assert (pool.labels[np.concatenate([drawn.support, drawn.query], -1)] == drawn.classes[..., None]).all()
    assert (np.diff(np.sort(drawn.support)) > 0).all()
    alone = draw_episodes(pool, range(31, 32), **sizes)
    assert (alone.support == drawn.support[31]).all()
    assert (alone.query == drawn.query[31]).all()


def test_a_recording_that_all_classes_share_gives_all_queries_and_no_support():
    pool = pool_with([[0, 1, 2, 0, 1, 2]] * 3)
    drawn = draw_episodes(pool, range(6000), ways=3, shots=2)
    assert (pool.groups[drawn.query][:, :1, None] != pool.groups[drawn.support][:, None]).all()
    assert np.bincount(drawn.query.ravel()) == pytest.approx([1000] * 18, rel=0.12)
    assert np.bincount(drawn.support.ravel()) == pytest.approx([2000] * 18, rel=0.12)


def test_too_few_recordings_are_refused_by_name():
    with pytest.raises(fsar.FsarError, match=r"6 clips of 'c1' come from 2 recordings.*--shots 3"):
        pool_with([range(6), [6, 6, 6, 7, 7, 7]]).check(2, 5)
    with pytest.raises(fsar.FsarError, match="'c0' come from one recording"):
        pool_with([[0, 0], [1, 2]]).check(2, 1)


@pytest.mark.parametrize(("dataset", "low", "high"), [("folder", 10, 30), ("hmdb51", 40, 100)])
def test_copies_raise_no_score_on_ones_own_data_and_a_benchmark_keeps_its_episodes(
    dataset, low, high, tmp_path, monkeypatch
):
    cache = make_cache(tmp_path, classes={"test": 10}, clips=4, noise=100, dataset=dataset)
    before, read = fingerprint(cache, pool_of(cache, "test", [])), cache.read
    monkeypatch.setattr(
        cache, "read", lambda layer, name, rows, out=None: read(layer, name, np.array(rows) // 2 * 2, out)
    )
    for index, row in enumerate(cache.manifest.rows):
        row.digest = str(index // 2)
    (score,) = fsar.evaluate(None, cache, method="clip-freeze", shots=1, episodes=500)
    assert low < score.accuracy < high  # the features say nothing of the class, and chance is 20
    assert fingerprint(cache, pool_of(cache, "test", [])) != before


def test_re_encoded_copies_are_one_recording_and_takes_in_one_scene_are_not(tmp_path, monkeypatch):
    cache = make_cache(tmp_path, classes={"test": 5}, clips=4, noise=0, clip_width=64)
    read, rng = cache.read, np.random.default_rng(0)

    def in_a_scene_for_each_class(layer, name, rows):
        return read(layer, name, rows) + 30 * np.eye(64)[cache.labels[rows], None]

    def in_pairs(layer, name, rows):
        return read(layer, name, [row // 2 * 2 for row in rows]) + rng.normal(0, 0.2, (8, 64))

    monkeypatch.setattr(cache, "read", in_a_scene_for_each_class)
    assert not pool_of(cache, "test", []).grouped
    monkeypatch.setattr(cache := open_cache(tmp_path), "read", in_pairs)
    assert pool_of(cache, "test", []).groups.tolist() == [row // 2 * 2 for row in range(20)]


def test_five_shots_are_left_out_where_they_are_impossible_unless_they_are_asked_for(tmp_path, capsys):
    cache = cut(make_cache(tmp_path, classes={"test": 5}), lambda index, _: index % 2)
    (score,) = fsar.evaluate(None, cache, method="clip-freeze", episodes=2, progress=True)
    assert (score.shots, score.one_recording) == (1, False)
    assert "there is no 5-shot score" in capsys.readouterr().err
    assert len(fsar.compare("clip-freeze", "clip-zero-shot", cache, episodes=2)) == 1
    with pytest.raises(fsar.FsarError, match="come from 2 recordings"):
        fsar.evaluate(None, cache, method="clip-freeze", shots=(1, 5))


def test_classes_cut_from_a_file_each_can_train_but_get_no_score(tmp_path):
    cache = cut(make_cache(tmp_path / "cache"), lambda _, row: row.label % 2)
    run = fsar.train_head(cache, tmp_path / "run", steps=2)
    assert run.finished
    assert run.record.plan["val_classes"] == []
    assert "separate parts of a file" in run.record.plan["notes"][0]
    with pytest.raises(fsar.FsarError, match="come from one recording"):
        fsar.evaluate(run, cache, shots=1)


def test_classes_that_share_their_files_are_scored_across_files_or_within_the_only_one(tmp_path, capsys):
    cache = cut(make_cache(tmp_path / "two"), lambda index, _: index % 2)
    plan = TrainingJob(cache, {}).plan
    assert (plan.notes, plan.train.most_shots, plan.val.most_shots) == ((), 3, 3)
    alone = fingerprint(cache, plan.train)
    cache.manifest.rows[0].group = "another day"
    assert fingerprint(cache, TrainingJob(cache, {}).plan.train) != alone

    cache = cut(make_cache(tmp_path / "one"), lambda *_: "all")
    cache.manifest.rows[-1].path = "/long/another.mp4"
    (score,) = fsar.evaluate(None, cache, method="clip-freeze", shots=5, episodes=2, progress=True)
    assert score.to_json()["one_recording"]
    assert "holds for that recording only" in capsys.readouterr().err


def test_a_training_class_is_recognised_by_its_clips(tmp_path):
    cache = make_cache(tmp_path / "cache", clips=12)
    for index, row in enumerate(cache.manifest.rows):
        row.digest = f"{index:03}".ljust(24, "0")
    run = fsar.train_head(cache, tmp_path / "run", steps=0)
    assert len(run.record.plan["train_digests"].split()) == 6 * 8
    assert fsar.evaluate(run, cache, shots=1, episodes=2)[0].seen_classes == 0
    other = make_cache(tmp_path / "other", classes={"test": 5}, clips=2)
    other.manifest.rows[0].digest = cache.manifest.rows[13].digest
    assert fsar.evaluate(run, other, shots=1, episodes=2)[0].seen_classes == 1
