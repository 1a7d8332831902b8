import json

import torch
from click.testing import CliRunner

from benchmarks.accuracy.cue_weights import fit, main
from benchmarks.accuracy.episode_kinds import split_by_direction
from fsar.stores.cache import Cache
from fsar.train.data.episodes import EpisodePool
from fsar.train.heads.fused.evidence import CUES, Evidence
from fsar.train.heads.fused.similarities import COMPARED
from tests.factories.caches import make_cache


def test_a_cue_gets_weight_in_the_episodes_where_it_is_right():
    torch.manual_seed(0)
    one_place, gait, dino = torch.arange(400) % 2 == 0, CUES.index("gait"), CUES.index("dino")
    queries = 0.1 * torch.randn(400, 3, 3, len(CUES))
    queries[one_place, ..., gait] += 0.2 * torch.eye(3)
    queries[~one_place, ..., dino] += 0.2 * torch.eye(3)
    statistics = torch.stack([torch.ones(400), torch.zeros(400), -3.0 * one_place], 1)
    found = Evidence(queries, torch.empty(0), torch.empty(0), statistics, torch.zeros(400, 3))
    in_one_place, elsewhere = fit([(found, 1.0)])(found)[:2]
    assert in_one_place[gait] > 3 * elsewhere[gait]
    assert elsewhere[dino] > 3 * in_one_place[dino]


def test_each_half_of_a_split_class_faces_one_way():
    pool = EpisodePool.of("train", [("walk", f"walk/{row}", row) for row in range(8)])
    facing = torch.tensor([1.0, 1, 1, -1, -1, 1, -1, 1])[:, None]
    vectors, mirrored = (dict.fromkeys(COMPARED, x) | {"spread": torch.ones(8)} for x in (facing, -facing))
    cosines = split_by_direction(pool, vectors, mirrored, torch.ones(1, 2, 1)).table.cosines
    sides = torch.tensor([1.0] * 4 + [-1.0] * 4)
    assert torch.equal(cosines[COMPARED.index("path")], sides[:, None] * sides)


def test_it_writes_the_same_weights_each_time_without_reading_a_test_video(tmp_path, monkeypatch):
    classes = {"train": 3, "val": 2, "test": 2}
    caches = [make_cache(tmp_path / str(seed), classes=classes, grid=4, seed=seed) for seed in (0, 1)]
    read, original = set(), Cache.read

    def recording(self, layer, array, rows, **more):
        read.update(map(int, rows))
        return original(self, layer, array, rows, **more)

    monkeypatch.setattr(Cache, "read", recording)
    options = [str(tmp_path / "0"), "--generated", str(tmp_path / "1"), "--episodes", "50", "--out"]
    for name in "ab":
        result = CliRunner().invoke(main, [*options, str(tmp_path / name)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
    first, second = (json.loads((tmp_path / name).read_text()) for name in "ab")
    assert first == second
    assert tuple(first["cues"]) == CUES
    left_out = [float(line.split("|")[5].split("/")[1]) for line in result.stdout.splitlines()[2:4]]
    assert min(left_out) > 80
    assert read == {*caches[0].rows("train", []).tolist(), *caches[0].rows("val", []).tolist()}
