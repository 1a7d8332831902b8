import csv
import shutil

import numpy as np
import pytest
import torch

from fsar.errors import CacheError, FsarError, UsageError
from fsar.stores.cache import open_cache
from fsar.stores.manifest import ActionClass
from fsar.train.data.episodes import draw_episodes
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import compare, evaluate
from fsar.train.evaluation.scoring import embed, episode_logits
from fsar.train.heads import METHODS
from fsar.train.heads.base import Head
from fsar.train.machine import Machine
from fsar.train.model import Model
from tests.factories.caches import make_cache
from tests.factories.runs import brief_run

CPU = Machine(device=torch.device("cpu"), precision="float32")


class NearestMean(Head):
    trainable = needs_training = False
    encoded = 0

    def __init__(self, settings, inputs):
        super().__init__(settings, inputs)
        self.register_buffer("identity", torch.eye(16))

    @classmethod
    def reads(cls, settings):
        return ("frames",)

    def encode(self, features):
        NearestMean.encoded += len(features["frames"])
        return {"mean": (features["frames"].float() @ self.identity).mean(1)}

    def score(self, prototypes, query, text):
        return -(query["mean"][:, :, None] - prototypes["mean"][:, None]).square().sum(-1)


@pytest.fixture
def nearest_mean(monkeypatch):
    monkeypatch.setitem(METHODS, "nearest-mean", NearestMean)
    monkeypatch.setattr(NearestMean, "encoded", 0)
    return "nearest-mean"


@pytest.fixture(scope="module")
def run(cache, tmp_path_factory):
    return brief_run(cache, tmp_path_factory.mktemp("run"), method="tats")


def test_scores_equal_a_plain_loop_and_each_video_is_embedded_once(cache, nearest_mean, monkeypatch):
    monkeypatch.setattr(Machine, "batch_bytes", 50_000)  # several batches of episodes
    options = {"episodes": 60, "seed": 3, "settings": {"precision": "float32"}}
    scores = evaluate(None, cache, method=nearest_mean, ways=[3, 4], shots=[1, 3], **options)
    assert [(score.ways, score.shots) for score in scores] == [(3, 1), (3, 3), (4, 1), (4, 3)]
    assert NearestMean.encoded == 30 + 1  # and one to count the FLOPs
    pool = pool_of(cache, "test", [])
    means = cache.read("clip", "frames", pool.rows).astype(np.float64).mean(1)
    for score in scores:
        accuracies, confusion = [], np.zeros((5, 5), int)
        for index in range(60):
            episode = draw_episodes(pool, range(index, index + 1), ways=score.ways, shots=score.shots, seed=3)
            prototypes, classes = means[episode.support[0]].mean(1), episode.classes[0]
            guesses = classes[
                [np.linalg.norm(prototypes - means[q], axis=1).argmin() for q in episode.query[0]]
            ]
            confusion[classes, guesses] += 1
            accuracies.append(100 * np.mean(guesses == classes))
        assert score.accuracy == pytest.approx(np.mean(accuracies))
        assert score.ci95 == pytest.approx(1.96 * np.std(accuracies, ddof=1) / 60**0.5)
        assert score.confusion == confusion.tolist()
        assert score.by_class["test_12"] == pytest.approx(100 * confusion[1, 1] / confusion[1].sum())
        assert (score.flops, score.parameters, score.uses_class_names) == (2 * 8 * 16 * 16, 0, False)
    assert 60 < scores[0].accuracy < 100


@pytest.mark.parametrize("method", METHODS)
def test_a_score_depends_on_neither_the_querys_label_nor_other_queries(cache, tmp_path, method):
    run = brief_run(cache, tmp_path, method=method, rate=1e-2, validations=1)
    model = Model.trained(cache, run, CPU)
    pool = pool_of(cache, "test", [])
    classes, support = torch.arange(5)[None], torch.arange(30).view(1, 5, 6)[..., :2]

    def logits(pool, support, *queries):
        embedded = embed(model.head, model.videos(pool))
        return episode_logits(model.head, embedded, classes, support, torch.tensor([queries]), CPU)[0]

    first = logits(pool, support, 5, 11, 17)[0]
    assert first.std() > 0
    torch.testing.assert_close(logits(pool, support, 28, 5)[1], first, atol=1e-4, rtol=1e-4)
    pool.rows[[5, 29]] = pool.rows[[29, 5]]  # the same video, now labelled as the last class
    torch.testing.assert_close(logits(pool, support, 29)[0], first, atol=1e-4, rtol=1e-4)


def test_a_run_of_a_head_that_is_not_registered_says_so(cache, tmp_path, nearest_mean, monkeypatch):
    run = brief_run(cache, tmp_path, method=nearest_mean)
    monkeypatch.delitem(METHODS, nearest_mean)
    with pytest.raises(FsarError, match="head 'nearest-mean', which is not built in"):
        evaluate(run.path, cache)


def test_all_methods_get_the_same_episodes_though_a_video_failed_in_one_layer(tmp_path):
    cache = make_cache(tmp_path, classes={"test": 7}, official={"test": 82})
    cache.layers["motion"].forget([3])
    cache.layers["motion"].failed[3] = "no tracks"
    scores = [evaluate(None, cache, method=m, shots=1, episodes=40)[0] for m in ("clip-freeze", "fused")]
    assert [(score.videos, score.coverage) for score in scores] == [(41, 0.5)] * 2
    assert np.array_equal(*(np.sum(score.confusion, 1) for score in scores))


def test_a_comparison_is_paired(cache, run):
    options = {"shots": 1, "episodes": 300}
    (same,) = compare(run.path, run, cache, **options)
    assert (same.difference, same.ci95) == (0, 0)
    (other,) = compare(str(run.path), "clip-freeze", cache, **options)
    assert [other.a] == evaluate(run, cache, **options)
    assert [other.b] == evaluate(None, cache, method="clip-freeze", **options)
    assert other.difference == pytest.approx(other.a.accuracy - other.b.accuracy)
    assert abs(other.a.ci95 - other.b.ci95) < other.ci95 < other.a.ci95 + other.b.ci95


def test_a_run_finds_its_features_in_another_data_set(run, tmp_path):
    layers = {
        "motion.a": {"sampling": "grid", "tracker": "other"},
        "motion.b": {"sampling": "grid", "fps": 12},
    }
    other = make_cache(tmp_path, classes={"test": 5}, seed=1, dataset="csv", layers=layers)
    assert Model.trained(other, run, CPU).layers == {"appearance": "appearance", "motion": "motion.b"}
    assert evaluate(run, other, shots=1, episodes=100)[0].accuracy > 40


def test_a_training_class_is_recognised_in_another_data_sets_spelling(run, tmp_path):
    other = make_cache(tmp_path, classes={"test": 3}, clips=2, layers={"motion": {"sampling": "grid"}})
    other.classes[:2] = ["Train00", "train 01"]
    assert evaluate(run, other, ways=2, shots=1, episodes=2)[0].seen_classes == 2


def test_of_layers_with_the_same_features_a_run_reads_its_own_unless_told(tmp_path):
    cache = make_cache(tmp_path / "cache", clips=2, layers={"clip.fast": {"precision": "bfloat16"}})
    run = brief_run(cache, tmp_path / "fast", method="clip-freeze", variant="fast")
    usual = brief_run(cache, tmp_path / "usual", method="clip-freeze")
    options = {"shots": 1, "episodes": 50}
    fast = evaluate(run, cache, **options)
    assert fast != evaluate(usual, cache, **options)
    assert fast == evaluate(usual, cache, settings={"variant": "fast", "metric": "otam"}, **options)


def test_running_out_of_memory_is_explained(cache, nearest_mean, monkeypatch):
    monkeypatch.setattr(NearestMean, "encode", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(FsarError, match="ran out of memory"):
        evaluate(None, cache, method=nearest_mean)


def test_a_run_is_refused_on_other_features(run, tmp_path):
    other = make_cache(
        tmp_path, classes={"test": 2}, layers={"appearance": {"model": "big", "weights": "d2"}}
    )
    with pytest.raises(CacheError, match="appearance, model is big, not tiny-dino; weights is d2, not d1"):
        evaluate(run, other)


def test_an_unfinished_cache_is_refused(tmp_path):
    with pytest.raises(CacheError, match="unfinished"):
        evaluate(None, make_cache(tmp_path, classes={"test": 5}, unwritten=[4]), method="clip-freeze")


def test_a_class_whose_videos_all_failed_is_not_dropped(tmp_path):
    make_cache(tmp_path, classes={"test": 6}, failed=range(6))
    with pytest.raises(FsarError, match="'test_00' has 0"):
        evaluate(None, open_cache(tmp_path), method="clip-freeze")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name a run folder"),
        ({"method": "trokens"}, "has to be trained"),
        ({"method": "fused", "settings": {"rate": 1}}, "setting of training"),
        ({"method": "fused", "ways": 1}, "ways must be at least 2"),
        ({"method": "fused", "episodes": 0}, "episodes must be from 1"),
    ],
)
def test_wrong_use_without_a_run(cache, options, message):
    with pytest.raises(UsageError, match=message):
        evaluate(None, cache, **options)


def test_a_runs_settings_cannot_be_changed_in_scoring(cache, run):
    with pytest.raises(UsageError, match="points was fixed"):
        evaluate(run, cache, settings={"points": 4})
    with pytest.raises(UsageError, match="run of tats, not fused"):
        evaluate(run, cache, method="fused")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("weights.safetensors", b"\x80\x04junk", "weights.safetensors is damaged"),
        ("run.json", b"{", "run.json is damaged"),
        ("run.json", b'{"kind": "fsar-run", "format": 2}', "Upgrade fsar"),
        ("run.json", b"[]", "not a run"),
    ],
)
def test_a_damaged_run_is_named(cache, run, tmp_path, name, content, message):
    copy = shutil.copytree(run.path, tmp_path / "copy")
    (copy / name).write_bytes(content)
    with pytest.raises(FsarError, match=message):
        evaluate(copy, cache)


def test_the_predictions_file_has_each_query_and_replaces_only_itself(tmp_path):
    cache, file = make_cache(tmp_path / "cache", classes={"test": 5}, noise=3), tmp_path / "queries.csv"
    cache.manifest.classes[0] = ActionClass(name="=1+1", prompt="a")

    def write(**more):
        return evaluate(None, cache, method="clip-freeze", ways=3, episodes=40, predictions=file, **more)

    write(seed=1)
    scores = write()
    rows = list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))
    assert all(all(row.values()) for row in rows)
    for score in scores:
        own = [row for row in rows if (row["ways"], row["shots"]) == ("3", str(score.shots))]
        assert [int(row["episode"]) for row in own] == [index // 3 for index in range(120)]
        right = [row["true_class"] == row["predicted_class"] for row in own]
        assert 100 * np.mean(right) == pytest.approx(score.accuracy) != 100
    for row in rows:
        assert row["true_class"] == row["video"].partition("/")[0].replace("test_00", "'=1+1")
        assert 1 / 3 <= float(row["probability"]) <= 1

    edited = file.read_bytes() + b"my note\n"
    file.write_bytes(edited)
    with pytest.raises(UsageError, match="Choose another name"):
        write()
    assert file.read_bytes() == edited
