"""A clip that shows none of the classes gets no label."""

import json
import re
import shutil

import pytest
import torch
from click.testing import CliRunner

import fsar
from fsar.cli import main
from fsar.jobs.predict.none.rule import NoneRule
from fsar.jobs.predict.results import LeaveOneOut, Prediction
from fsar.train.parts.matching import unit
from tests.factories.videos import moving_texture, write_video


@pytest.fixture
def two_classes(clips, tmp_path):
    return shutil.copytree(clips, tmp_path / "two", ignore=shutil.ignore_patterns("falling", "3.mp4"))


@pytest.fixture
def unrelated(tmp_path):
    frames = moving_texture(8, velocity=(0, 2), seed=77)
    frames[..., 1:] //= 4
    return write_video(tmp_path / "red.mp4", frames, fps=10)


def test_an_unrelated_clip_gets_no_label_unless_a_choice_is_forced(two_classes, clips, unrelated):
    arguments = ["predict", "--support", *map(str, [two_classes, unrelated, *sorted(clips.glob("m*/3.mp4"))])]

    def printed(*flags):
        return CliRunner().invoke(main, [*arguments, *flags], catch_exceptions=False).stdout

    free, forced = (json.loads(printed("--json", *flags)) for flags in ([], ["--always-label"]))
    assert [each["label"] for each in free] == [None, "moving_left", "moving_right"]
    assert forced[0]["label"] in forced[0]["scores"]
    assert [each["scores"] for each in free] == [each["scores"] for each in forced]
    assert printed("--csv").splitlines()[1].split(",")[1] == printed().splitlines()[1].split()[1] == "none"


def test_one_class_and_examples_of_none(clips):
    examples = {
        "falling": sorted(clips.glob("falling/[012].mp4")),
        "None": sorted(clips.glob("moving*/[012].mp4")),
    }
    classifier = fsar.Classifier().fit(examples)
    assert classifier.classes == ["falling"]
    assert [each.label for each in classifier.predict(sorted(clips.glob("*/3.mp4")))] == [
        "falling",
        None,
        None,
    ]
    assert re.search(r"none that got a label: \d of 6", str(classifier.leave_one_out()))


def test_leave_one_out_rejects_as_a_fit_without_the_clip_does(two_classes, unrelated):
    odd = unrelated.rename(two_classes / "moving_left/odd.mp4")
    classifier = fsar.Classifier(precision="float32")
    result = classifier.fit(two_classes).leave_one_out()
    (left_out,) = [each for _, each in result.predictions if each.video == str(odd)]
    moved = odd.rename(unrelated)
    (refitted,) = classifier.fit(two_classes).predict(moved)
    assert left_out.label is None
    assert 1 - left_out.none == pytest.approx(1 - refitted.none, rel=0.05)


def test_a_head_that_reads_only_motion_saves_and_rejects(run_of, two_classes, clips, tiny, tmp_path):
    classifier = fsar.Classifier(run_of("trokens", appearance=False), dino=tiny.dino).fit(two_classes)
    classifier.save(tmp_path / "model.fsar")
    fast_fall = write_video(tmp_path / "fall.mp4", moving_texture(8, velocity=(0, 5), seed=3), fps=10)
    queries = [fast_fall, *sorted(clips.glob("moving_*/3.mp4"))]
    falling, *known = found = fsar.Classifier.load(tmp_path / "model.fsar", dino=tiny.dino).predict(queries)
    assert found == classifier.predict(queries)
    assert falling.label is None
    assert all(each.label for each in known)


@pytest.mark.parametrize("other", ["a copy", "black"])
def test_copies_and_blank_clips_give_finite_scores(other):
    clip = moving_texture(8, seed=1)
    nearly = clip.copy()
    nearly[0, 0, 0] ^= 1
    second = clip if other == "a copy" else 0 * clip
    classifier = fsar.Classifier().fit(
        {"a": [clip, clip, nearly], "b": [second] * 3, "none": [second]}, fps=10
    )
    for each in classifier.predict([clip, 0 * clip, clip[:1]], fps=10):
        assert 0 <= each.none <= 1
        assert sum(each.scores.values()) == pytest.approx(1)


def test_a_rejection_counts_as_wrong():
    answers = [Prediction(video="", scores={"a": 0.9, "b": 0.1}, none=none) for none in (0.2, 0.4, 0.5, 0.6)]
    result = LeaveOneOut(predictions=[("a", each) for each in answers], untested=[])
    assert result.accuracy == 75
    assert "1 got no label" in str(result)


@pytest.mark.parametrize(("ways", "shots"), [(2, 1), (2, 5), (20, 1), (20, 40)])
def test_the_rule_for_any_number_of_classes_and_examples(ways, shots):
    generator = torch.Generator().manual_seed(0)
    centres, rivals = (torch.randn(count, 256, generator=generator) for count in (ways + 1, 100))

    def clips(labels):
        return {"clip": unit(centres[labels] + 0.4 * torch.randn(len(labels), 256, generator=generator))}

    examples = clips(torch.arange(ways).repeat_interleave(shots)) | {"recordings": torch.arange(ways * shots)}
    members = torch.arange(ways * shots).view(ways, shots).tolist()
    rule = NoneRule.of(examples, [*members, []], {"rival_text": rivals})
    known, unknown = rule(clips([0, ways]), torch.tensor([0, 0]))
    assert known < 0
    assert unknown > (0 if shots > 1 else known + 5)
