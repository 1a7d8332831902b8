import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fsar
from fsar.code_hash import own_code_hash
from fsar.jobs.predict.array_files import ArrayFiles, file_name
from fsar.pipeline.extractor import Extractor


def scores(classifier, support):
    return [each.scores for _, each in classifier.fit(support).leave_one_out().predictions]


def taken(extracted):
    names = sorted("/".join(Path(request.source.path).parts[-2:]) for request in extracted)
    extracted.clear()
    return names


def test_only_new_and_changed_clips_are_extracted(support, clips, extracted, monkeypatch):
    files = sorted(support.rglob("*"))
    first = scores(fsar.Classifier(), support)
    assert len(taken(extracted)) == 6
    assert sorted(support.rglob("*")) == files

    classifier = fsar.Classifier()
    with monkeypatch.context() as patch:
        patch.setattr(Extractor, "_load_once", lambda *_: pytest.fail("a model was loaded"))
        assert scores(classifier, support) == first

    shutil.copy(clips / "falling/2.mp4", support / "falling/0.mp4")
    shutil.copy(clips / "falling/3.mp4", support / "falling/3.mp4")
    (support / "moving_left/0.mp4").unlink()
    (support / "moving_right").rename(support / "sliding")
    result = classifier.fit(support).leave_one_out()
    assert taken(extracted) == ["falling/0.mp4", "falling/3.mp4"]
    assert result.untested == ["moving_left"]
    assert classifier.classes == ["falling", "moving_left", "sliding"]

    fsar.Classifier(points=8).fit(support)
    assert len(taken(extracted)) == 6

    monkeypatch.setattr("fsar.jobs.predict.array_files.own_code_hash", lambda *_: "an upgrade")
    classifier.fit(support)
    assert len(taken(extracted)) == 6


def test_damaged_files_are_made_again_and_old_ones_dropped(support, tmp_path, clips, extracted):
    classifier = fsar.Classifier()
    first = scores(classifier, support)
    files = sorted((tmp_path / "user-cache").rglob("*.npz"), key=lambda path: -path.stat().st_size)
    damaged = bytearray(files[0].read_bytes())
    damaged[5000] ^= 1
    files[0].write_bytes(damaged)
    files[1].write_bytes(b"")
    extracted.clear()
    assert scores(classifier, support) == first
    assert len(taken(extracted)) == 2

    unused = files[0].with_name("0" * 32 + ".npz")
    unused.touch()
    for path in (*files, unused):
        os.utime(path, (0, 0))
    shutil.copy(clips / "falling/2.mp4", support / "falling")
    classifier.fit(support)
    assert not unused.exists()
    assert all(path.exists() for path in files)


def test_a_file_with_a_damaged_header_counts_as_missing():
    files = ArrayFiles("arrays", "Arrays")
    files.put("a.npz", {"x": np.ones((32, 768), np.float16)})
    assert files.get("a.npz")["x"].shape == (32, 768)
    whole = (files.root / "a.npz").read_bytes()
    for place in *range(200), *range(-100, 0):  # the headers
        damaged = bytearray(whole)
        damaged[place] ^= 1
        (files.root / "a.npz").write_bytes(damaged)
        assert files.get("a.npz") is None


def test_two_fits_at_once_agree(support):
    classifiers = [fsar.Classifier(), fsar.Classifier()]
    classifiers[0].features = classifiers[1].features  # only one thread at a time may load a model
    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(lambda each: scores(each, support), classifiers)
    assert one == other == scores(fsar.Classifier(), support)


def test_it_works_where_nothing_can_be_kept(support, tmp_path, capsys):
    (tmp_path / "user-cache").write_text("a file in the folder's place")
    assert len(scores(fsar.Classifier(), support)) == 6
    assert capsys.readouterr().err.count("cannot be kept") == 1


def test_the_code_of_a_subfolder_is_part_of_a_files_name(monkeypatch):
    def edited(file, real=Path.read_bytes):
        return real(file) + b"#" * (file.parent.name == "fused")

    before = file_name("a clip")
    monkeypatch.setattr("fsar.jobs.predict.array_files.own_code_hash", own_code_hash.__wrapped__)
    assert file_name("a clip") == before
    monkeypatch.setattr(Path, "read_bytes", edited)
    assert file_name("a clip") != before
