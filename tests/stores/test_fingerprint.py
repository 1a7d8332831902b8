import hashlib
import shutil

from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Source


def test_a_files_digest_is_of_its_content_and_span_for_good(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"abc")
    described = f"(('{hashlib.sha256(b'abc').hexdigest()}',), 1.5, None)"
    assert digest(Source(str(tmp_path / "a.mp4"), 1.5)) == hashlib.sha256(described.encode()).hexdigest()[:24]


def test_renumbered_frames_are_a_change_and_a_copied_folder_is_none(tmp_path):
    folder = tmp_path / "clip"
    folder.mkdir()
    for name in ("1.png", "2.png"):
        (folder / name).write_text(name)
    source = Source(str(folder))
    before = stamp(source), digest(source)
    assert digest(Source(str(shutil.copytree(folder, tmp_path / "copy")))) == before[1]
    (folder / "1.png").rename(folder / "10.png")
    assert stamp(source) != before[0]
    assert digest(source) != before[1]


def test_a_folders_digest_is_of_all_its_files_for_good(tmp_path):
    (tmp_path / "1.png").write_bytes(b"abc")
    (tmp_path / "Thumbs.db").write_bytes(b"abc")
    each = hashlib.sha256(b"abc").hexdigest()
    described = f"(('1.png', '{each}', 'Thumbs.db', '{each}'), None, None)"
    assert digest(Source(str(tmp_path))) == hashlib.sha256(described.encode()).hexdigest()[:24]
