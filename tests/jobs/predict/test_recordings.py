"""Leave-one-out leaves out a whole recording."""

import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch.overrides import TorchFunctionMode

import fsar
from fsar.cli import main
from fsar.jobs.predict.results import LeaveOneOut, Prediction
from fsar.train.data.near_copies import near_copies
from tests.factories.videos import moving_texture, write_video


def test_cuts_of_one_recording_for_each_class_give_no_figure(tmp_path):
    for seed, name in enumerate(["falling", "moving_left", "moving_right"]):
        frames = moving_texture(12, velocity=(seed - 1, 1), seed=seed) // np.uint8(seed + 1)
        for cut in range(3):
            write_video(tmp_path / "cuts" / name / f"{cut}.mp4", frames[cut : cut + 9], fps=10)
    result = fsar.Classifier().fit(tmp_path / "cuts").leave_one_out()
    assert result.accuracy is None
    assert "at least two recordings" in str(result)


def test_a_stated_recording_is_left_out_of_every_class_that_has_another(clips, tmp_path):
    takes = {"falling": "ann ann bo", "moving_left": "ann cy", "moving_right": "bo bo"}
    examples = {name: [] for name in takes}
    for name, people in takes.items():
        for take, person in enumerate(people.split()):
            (folder := tmp_path / "people" / name / person).mkdir(parents=True, exist_ok=True)
            examples[name].append(shutil.copy(clips / name / f"{take}.mp4", folder))
    classifier = fsar.Classifier(precision="float32")
    result = classifier.fit(tmp_path / "people").leave_one_out()
    assert result.untested == ["moving_right"]
    assert "of 5 clips, in 4 groups by recording" in str(result)

    arguments = ["predict", "--support", str(tmp_path / "people"), examples["falling"][0]]
    assert "of 5 clips, in 4 groups by recording" in CliRunner().invoke(main, arguments).output

    others = {name: [path for path in paths if "/ann/" not in path] for name, paths in examples.items()}
    (refitted,) = classifier.fit(others).predict(examples["falling"][0])
    left_out = result.predictions[0][1]
    assert np.log([*left_out.scores.values()]) == pytest.approx(np.log([*refitted.scores.values()]), abs=5e-3)


def test_near_copies_do_not_depend_on_the_scale_and_one_scene_for_all_classes_joins_nothing():
    points = torch.tensor([[0.0, 0], [0, 1], [0, 9], [5, 0], [5, 4]])

    def pairs(points):
        return {(a, b) for a, b in near_copies([[each] for each in points], [0, 0, 0, 1, 1]) if a < b}

    assert pairs(points) == pairs(points / 1000 + 1) == {(0, 1)}
    assert pairs(points * torch.tensor([0.2, 1])) == set()


def test_the_interval_counts_recordings_and_not_clips():
    answer = Prediction(video="", scores={"a": 0.6, "b": 0.4})
    predictions = ([("a", answer)] * 8 + [("b", answer)] * 2) * 3
    result = LeaveOneOut(predictions=predictions, untested=[], recordings=[*range(10)] * 3)
    assert result.interval == pytest.approx((49.02, 94.33), abs=0.01)  # Wilson's, for 8 of 10
    assert "24 of 30 clips, in 10 groups by recording" in str(result)


def test_no_float64_is_made_on_the_device(support):
    """Apple's GPUs have no such type. A subclass stands in for a tensor there."""

    class OnDevice(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

    class NoFloat64(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            assert not (isinstance(result, OnDevice) and result.dtype == torch.float64)
            return result

    classifier = fsar.Classifier().fit(support)
    episode = classifier._fit.support_set
    episode._support = {name: values.as_subclass(OnDevice) for name, values in episode._support.items()}
    with NoFloat64():
        assert len(classifier.leave_one_out().predictions) == 6
