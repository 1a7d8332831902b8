import av
import numpy as np
import pytest

from fsar.errors import FsarError, UsageError
from fsar.jobs.motion_clips import drawing as motion_clips
from fsar.jobs.motion_clips.classes import CLASSES, HARD_CLASSES, Motion
from fsar.jobs.motion_clips.drawing import draw_clip, draw_motion_clips
from fsar.pipeline.trackers.flow import FlowTracker

PROGRESS = np.linspace(0, 1, 13)
EVERY_MOTION = [motion for motions in HARD_CLASSES.values() for motion in motions]


def places(motion, seed):
    """At the largest size and travel that are drawn."""
    return motion.draw_positions(PROGRESS, 0.28, np.array([0.135, 0.135]), np.random.default_rng(seed))


def clips(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("*/*/[!.]*.mp4")}


@pytest.mark.parametrize(("hard", "counts"), [(False, [12, 5, 5]), (True, [20, 8, 8])])
def test_draws_real_videos_in_split_folders(tmp_path, hard, counts):
    draw_motion_clips(tmp_path, clips_per_class=1, hard=hard)
    assert [len(list((tmp_path / split).iterdir())) for split in ("train", "val", "test")] == counts
    assert sorted(path.parts[1] for path in clips(tmp_path)) == [f"motion_{n:02}" for n in range(sum(counts))]
    with av.open(next(tmp_path.rglob("*.mp4"))) as file:
        assert [frame.time for frame in file.decode(video=0)] == pytest.approx(np.arange(13) / 10)


def test_an_interrupted_drawing_resumes_to_the_same_files(tmp_path, monkeypatch):
    write, written = motion_clips.write_video, []

    def interrupt_the_third(path, frames, fps):
        written.append(path)
        write(path, cut_short(frames) if len(written) == 3 else frames, fps=fps)

    def cut_short(frames):
        yield from frames[:2]
        raise KeyboardInterrupt

    monkeypatch.setattr(motion_clips, "write_video", interrupt_the_third)
    with pytest.raises(KeyboardInterrupt):
        draw_motion_clips(tmp_path / "a", clips_per_class=1)
    stamps = {path: (tmp_path / "a" / path).stat().st_mtime_ns for path in clips(tmp_path / "a")}
    assert len(stamps) == 2

    for name in "ab":
        draw_motion_clips(tmp_path / name, clips_per_class=1)
    assert clips(tmp_path / "a") == clips(tmp_path / "b")
    assert stamps == {path: (tmp_path / "a" / path).stat().st_mtime_ns for path in stamps}
    assert not list(tmp_path.rglob("*.partial"))
    for other in ({"seed": 1}, {"hard": True}):
        with pytest.raises(FsarError, match="new folder"):
            draw_motion_clips(tmp_path / "a", clips_per_class=1, **other)


def test_refuses_a_folder_of_other_files_and_a_count_of_zero(tmp_path):
    (tmp_path / "mine.mp4").touch()
    with pytest.raises(FsarError, match="other files"):
        draw_motion_clips(tmp_path, clips_per_class=1)
    with pytest.raises(UsageError, match="clips_per_class must be at least 1"):
        draw_motion_clips(tmp_path / "new", clips_per_class=0)


def test_every_class_has_steps_of_its_own():
    steps = np.array([np.diff(places(motion, 0)).ravel() for motion in EVERY_MOTION])
    swapped = np.roll(steps, 12, axis=1)  # the two objects have no identity
    apart = np.minimum(*(np.linalg.norm(steps[:, None] - other, axis=-1) for other in (steps, swapped)))
    facing = np.array([{"together": 0, "approach": 1, "separate": -1}[m.pair] for m in EVERY_MOTION])
    differs = (apart > 0.05) | (facing[:, None] != facing)
    assert differs[~np.eye(len(steps), dtype=bool)].all()


@pytest.mark.parametrize("seed", range(5))
def test_objects_stay_whole_and_apart(seed):
    for motion in EVERY_MOTION:
        first, second = both = places(motion, seed)
        assert np.abs([both.real - 0.5, both.imag - 0.5]).max() <= 0.5 - 0.135
        assert np.abs(first - second).min() > 0.27


def test_two_test_classes_are_each_others_reverse():
    approach, separate = (
        np.array([np.abs(np.subtract(*places(motion, seed))) for seed in range(200)])
        for motion in CLASSES["test"][:2]
    )
    assert (np.diff(approach) < 0).all()
    assert (np.diff(separate) > 0).all()
    assert approach.mean(0) == pytest.approx(separate.mean(0)[::-1], abs=0.02)


def test_the_pictures_move_as_the_class_says():
    clip = draw_clip(Motion("line", 90), np.random.default_rng(0))
    grid = np.linspace(-0.9, 0.9, 14)
    queries = np.array([(0, x, y) for x in grid for y in grid], np.float32)
    (tracks,) = FlowTracker().track([clip], [queries])
    moves = (tracks.xy[-1] - tracks.xy[0])[tracks.visible.all(0)] / 2
    moving = moves[np.linalg.norm(moves, axis=1) > 0.05]
    assert 5 <= len(moving) < len(moves) / 3
    assert np.median(moving, axis=0) == pytest.approx([0, -0.225], abs=0.05)
