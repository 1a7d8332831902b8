import io
import pickle

import numpy as np
import pytest
import torch

from fsar.errors import VideoError
from fsar.pipeline.trackers import published
from fsar.pipeline.trackers.published import read_published


def content(frames=15, objects=(7, 7, 7, 2, 2, 2)):
    """Point n is at x = 10 n and y = the frame's index. Point 0 is hidden in the last frame."""
    tracks = torch.stack(torch.meshgrid(10 * torch.arange(len(objects)), torch.arange(frames), indexing="ij"))
    visible = torch.ones(frames, len(objects), dtype=torch.bool)
    visible[-1:, :1] = False
    return {
        "pred_tracks": tracks.half().permute(2, 1, 0),
        "pred_visibility": visible,
        "obj_ids": torch.tensor([0, *objects])[1:],
    }


@pytest.fixture
def read(tmp_path):
    def read(data, points=6):
        (tmp_path / "clip.pkl").write_bytes(data if isinstance(data, bytes) else pickle.dumps(data))
        return read_published(tmp_path / "clip.pkl", size=(50, 20), points=points)

    return read


class Call:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def storage_bytes(tensor):
    stream = io.BytesIO()
    torch.save(tensor._typed_storage(), stream, _use_new_zipfile_serialization=False)
    return stream.getvalue()


def tensor_from(data, shape, strides):
    storage = Call(torch.storage._load_from_bytes, data)
    return Call(torch._utils._rebuild_tensor_v2, storage, 0, shape, strides, False, {})


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_takes_even_rows_in_the_frames_coordinates(read, protocol):
    xy, visible, cluster, _ = read(pickle.dumps(content(), protocol))
    point = np.round((xy[0, :, 0] + 0.98) / 0.4).astype(int)
    assert sorted(point) == list(range(6))
    assert xy.dtype == np.float32
    assert xy[..., 0] == pytest.approx(np.tile(-0.98 + 0.4 * point, (8, 1)), abs=1e-6)
    assert xy[:, 0, 1] == pytest.approx(-0.95 + 0.2 * np.arange(8), abs=1e-6)
    assert cluster.tolist() == [int(n < 3) for n in point]
    assert visible[0].tolist() == [n != 5 for n in point]  # x = 50 is outside
    assert visible[-1].tolist() == [n not in (0, 5) for n in point]


@pytest.mark.parametrize("points", [2, 4, 16])
def test_points_are_thinned_or_repeated_in_balance(read, points):
    xy, visible, cluster, _ = read(content(frames=3), points)
    assert (xy.shape, visible.shape) == ((8, points, 2), (8, points))
    assert np.abs(np.cumsum(2 * cluster - 1)).max() == 1
    assert len(set(xy[0, :, 0])) == min(points, 6)


@pytest.mark.parametrize("key", ["point_queries", "per_point_queries", None])
def test_a_point_is_seeded_in_the_first_row_that_is_not_before_its_query(read, key):
    data = content()
    xy, *_, seed_frame = read(data | ({key: torch.tensor([0, 1, 2, 3, 13, 14])} if key else {}))
    assert seed_frame[np.argsort(xy[0, :, 0])].tolist() == ([0, 1, 1, 2, 7, 7] if key else [0] * 6)


def test_reads_a_batch_of_one_and_tensors_saved_on_a_gpu(read):
    plain = content()
    on_gpu = storage_bytes(plain["obj_ids"].clone()).replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:0")
    assert b"cuda:0" in on_gpu
    other = {key: value[None] for key, value in plain.items()} | {"obj_ids": tensor_from(on_gpu, (6,), (1,))}
    for first, second in zip(read(plain), read(other), strict=True):
        np.testing.assert_array_equal(first, second)


def test_a_file_cannot_run_code(read, tmp_path):
    payload = Call(open, str(tmp_path / "ran"), "w")
    for attempt in (payload, tensor_from(pickle.dumps(payload), (6,), (1,))):
        with pytest.raises(VideoError, match=r"asks for '_?io\.open'"):
            read(content() | {"obj_ids": attempt})
    assert not (tmp_path / "ran").exists()


NESTED = ((1,),) * 2
ONE = storage_bytes(torch.zeros(1))
BAD = {
    "empty": (b"", "exhausted"),
    "text": (b"version https://git-lfs", "opcode"),
    "list": ([1], "no tensor pred_tracks"),
    "key": (content() | {"obj_ids": None}, "no tensor obj_ids"),
    "shapes": (content() | {"obj_ids": torch.zeros(5)}, "shapes do not agree"),
    "no points": (content(objects=()), "no tracks"),
    "nan": (content() | {"pred_tracks": torch.full((15, 6, 2), torch.nan)}, "not finite"),
    "huge bytes": (b"\x80\x04B\xff\xff\xff\x7f.", "only 1 remain"),
    "huge memo": (b"\x80\x04Nr\x00\x00\x10\x00.", "other objects"),
    "shared tuples": ({NESTED: 1}, "other objects"),
    "many objects": (list(range(20_000)), "other objects"),
    "huge shape": ({"obj_ids": tensor_from(ONE, (10**9,), (0,))}, "more values"),
    "past the end": ({"obj_ids": tensor_from(ONE, (2,), (10**6,))}, "more values"),
    "wrapping stride": ({"obj_ids": tensor_from(ONE, (5,), (2**60,))}, "layout"),
    "short storage": ({"obj_ids": tensor_from(ONE[:-1], (1,), (0,))}, "buffer"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_fails_with_its_reason(read, case):
    data, reason = BAD[case]
    with pytest.raises(VideoError, match=f"clip.pkl cannot be read as Trokens' tracks: .*{reason}"):
        read(data)


def test_a_missing_or_oversized_file_is_refused(read, tmp_path, monkeypatch):
    with pytest.raises(VideoError, match="No such file"):
        read_published(tmp_path / "absent.pkl", size=(50, 20), points=6)
    monkeypatch.setattr(published, "MAX_BYTES", 100)
    with pytest.raises(VideoError, match="larger than"):
        read(content())


def test_damage_anywhere_gives_tracks_or_a_video_error(read):
    whole, failures = pickle.dumps(content(frames=2)), 0
    rng = np.random.default_rng(0)
    for place in range(0, len(whole), 3):
        try:
            xy, *_ = read(whole[:place] + rng.bytes(1) + whole[place + 1 :])
            assert np.isfinite(xy).all()
        except VideoError:
            failures += 1
    assert failures > len(whole) / 12
