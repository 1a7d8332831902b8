"""Real frames, with their blank walls and plain edges, moved by known amounts: 3 s at 10 fps."""

import json

import av
import cv2
import numpy as np
import pytest

from fsar.pipeline.trackers.flow import FlowTracker
from tests.pipeline.trackers.scenes import HEIGHT, WIDTH, pixel_error

SIZE = WIDTH, HEIGHT
TIMES = np.arange(30) - 15


@pytest.fixture(scope="module")
def pictures(shared):
    """The first frame of one clip from each training class of hmdb-mini."""
    classes = json.loads((shared / "splits/classes.json").read_text())["hmdb51"]["train"]
    folders = [path for path in sorted((shared / "data/hmdb-mini").iterdir()) if path.name in classes]
    return [cv2.resize(read_frames(min(folder.iterdir()))[0], SIZE) for folder in folders]


def read_frames(path):
    with av.open(path) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)])


def through_h264(video, path):
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", 10, {"crf": "23", "preset": "veryfast", "threads": "1"})
        stream.codec_context.width, stream.codec_context.height = SIZE
        for frame in video:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        file.mux(stream.encode())
    return read_frames(path)


def motion(speed, direction, zoom=1.0):
    """The matrix (F, 2, 3) that takes a picture's pixels to each frame's."""
    matrices = np.array([cv2.getRotationMatrix2D((WIDTH / 2, HEIGHT / 2), 0, zoom**t) for t in TIMES])
    matrices[..., 2] += speed * TIMES[:, None] * [np.cos(direction), np.sin(direction)]
    return matrices


def warp(picture, matrices):
    return np.stack([cv2.warpAffine(picture, m, SIZE, borderMode=cv2.BORDER_REFLECT) for m in matrices])


def ends_within_4_pixels(video, matrices, pixels, start):
    """For each point that stays in the picture: is it right at the end farthest from its `start` frame?"""
    truth = np.stack([cv2.transform(pixels[None], matrix)[0] for matrix in matrices])
    inside = ((truth >= 0) & (truth <= [WIDTH - 1, HEIGHT - 1])).all(-1)
    points, end = np.arange(len(pixels)), np.where(start < len(video) / 2, -1, 0)
    queries = np.column_stack([start, (2 * truth[start, points] + 1) / SIZE - 1]).astype(np.float32)
    (tracks,) = FlowTracker(version=2).track([video], [queries])
    return (pixel_error(tracks.xy, truth)[end, points] < 4)[inside[start, points] & inside[end, points]]


@pytest.mark.parametrize(
    ("speed", "zoom", "encoded"),
    [(2, 1.0, True), (5, 1.0, False), (0.4, 1.01, False)],
    ids=["slow pan in H.264", "fast pan", "zoom"],
)
def test_95_percent_of_points_follow_the_camera(pictures, speed, zoom, encoded, tmp_path):
    rng, close = np.random.default_rng(0), []
    for index, picture in enumerate(pictures):
        matrices = motion(speed, index * np.pi / 4, zoom)
        video = warp(picture, matrices)
        if encoded:
            video = through_h264(video, tmp_path / "pan.mp4")
        start = rng.integers(len(video), size=64) * (np.arange(64) % 2)  # half start in the first frame
        close.extend(ends_within_4_pixels(video, matrices, rng.uniform(0, SIZE, (64, 2)), start))
    print(f"within 4 px: {np.mean(close):.1%} of {len(close)} points")
    assert np.mean(close) >= 0.95


@pytest.mark.parametrize("brightness", [1, 0.33], ids=["bright", "dark"])
def test_a_slow_object_is_not_taken_for_the_background(pictures, brightness):
    rng, close = np.random.default_rng(0), []
    shape = cv2.ellipse(
        np.zeros((HEIGHT, WIDTH, 3), np.uint8), (160, 120), (35, 55), 0, 0, 360, (1, 1, 1), -1
    )
    for index, picture in enumerate(pictures):
        matrices = motion(0.7, index)[:16]
        video = np.where(warp(shape, matrices), warp(picture, matrices), pictures[index - 1])
        pixels = rng.uniform([140, 88], [180, 152], (16, 2))
        close.extend(
            ends_within_4_pixels((brightness * video).astype(np.uint8), matrices, pixels, np.zeros(16, int))
        )
    print(f"within 4 px: {np.mean(close):.1%} of {len(close)} points")
    assert np.mean(close) >= 0.9
