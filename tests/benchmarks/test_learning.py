from collections import Counter
from dataclasses import replace

import numpy as np
from click.testing import CliRunner

from benchmarks.learning import __main__ as command
from benchmarks.learning.actors import pair
from benchmarks.learning.classes import Action, actions, extents
from fsar.pipeline.video.decode import decode
from fsar.stores.listing import Source

MEETS = Action("pair", "meets", "steps aside together", "smoothly")


def test_unseen_classes_are_new_combinations_of_moves_and_half_have_their_reversal_beside_them():
    splits = actions()
    assert Counter(splits.values()) == {"train": 48, "val": 16, "test": 16}
    assert len({action.name for action in splits}) == 80
    seen = {move for each, split in splits.items() if split == "train" for move in (each.first, each.second)}
    assert len(seen) == 11
    reversed_split = {replace(x, first=x.second, second=x.first): split for x, split in splits.items()}
    assert len(splits.items() & reversed_split.items()) >= 40


def test_moves_come_in_their_order_and_rhythm():
    def peaks(action):
        found = extents(action, 200, np.random.default_rng(0))
        return [np.flatnonzero(np.diff((x > 0.5).astype(int)) > 0).tolist() for x in found.values()]

    (first,), (second,) = peaks(MEETS)
    (once, twice), (last,) = peaks(replace(MEETS, rhythm="with a repeat"))
    assert first < second
    assert once < twice < last


def test_twin_moves_differ_in_the_relation_between_the_objects():
    def narrowing(move):
        left, right = pair(replace(MEETS, first=move), 50, np.random.default_rng(0))
        return np.ptp(np.abs(right.positions - left.positions))

    assert narrowing("meets") > 25 > 10 > narrowing("follows")


def test_the_command_writes_the_same_playable_clips_each_time(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "actions", lambda: dict(list(actions().items())[3::40]))
    for folder in "ab":
        assert CliRunner().invoke(command.main, [str(tmp_path / folder), "--clips", "2"]).exit_code == 0
    first, second = ([*sorted((tmp_path / folder).glob("train/*/*.mp4"))] for folder in "ab")
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    assert len({path.read_bytes() for path in first}) == 4
    assert 16 <= len(decode(Source(str(first[0])), fps=10).frames) <= 29
