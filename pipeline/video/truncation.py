"""Detect a truncated file from the sizes stated in its own container structure.

FFmpeg decodes a truncated file without an error, and the header's frame count is often wrong in a whole file.
"""

import os
from pathlib import Path
from typing import BinaryIO

from fsar.errors import VideoError

_ZEROS = 256
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11")
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MATROSKA_HEADER = bytes.fromhex("1a45dfa3")
_MATROSKA_SEGMENT = bytes.fromhex("18538067")


def check_not_truncated(path: str) -> None:
    with Path(path).open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size == 0:
            raise VideoError(f"{path} is empty. Copy or download it again.")
        stated = _stated_size(file, size)
        file.seek(0)
        if file.read(4) == b"RIFF" and stated > _ZEROS:
            file.seek(stated - _ZEROS // 2)
            if file.read(_ZEROS) == bytes(_ZEROS):  # space that an unfinished download had reserved
                raise truncated_error(path, "its last frames and its index are zeros")
        file.seek(stated + 4)
        if stated and file.read(4) in (b"ftyp", _ASF_HEADER[4:]):
            raise joined_error(path)
    if stated > size:
        raise truncated_error(path, f"it has {size:,} bytes of at least {stated:,}")


def truncated_error(path: str, evidence: str) -> VideoError:
    return VideoError(f"{path} is cut short: {evidence}. Copy or download it again.")


def joined_error(path: str) -> VideoError:
    return VideoError(
        f"{path} is several videos joined byte by byte, and only one of them can be read. Use the separate "
        "files, or join them with FFmpeg's concat filter."
    )


def _stated_size(file: BinaryIO, size: int) -> int:
    """Return the smallest size that the complete file can have, or 0 if its format does not say."""
    head = file.read(4096)
    if head[:4] == b"RIFF" and head[8:12] == b"AVI ":
        return _end_of_avi_frames(file, size)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        return _end_of_mp4_boxes(file, size)
    if head.startswith(_MATROSKA_HEADER) and _MATROSKA_SEGMENT in head[:-12]:
        at = head.index(_MATROSKA_SEGMENT) + 4
        width = 9 - head[at].bit_length()
        unknown = (1 << 7 * width) - 1  # as live recorders write it
        length = int.from_bytes(head[at : at + width]) & unknown
        return 0 if length == unknown else at + width + length
    if head.startswith(_ASF_HEADER) and _ASF_FILE_PROPERTIES in head:
        at = head.index(_ASF_FILE_PROPERTIES)
        return int.from_bytes(head[at + 40 : at + 48], "little")
    return 0


def _end_of_avi_frames(file: BinaryIO, size: int) -> int:
    """Return the offset where an AVI's frames end. A file that lacks only its index still plays in full."""
    at = end = 0
    while at + 12 <= size:
        file.seek(at)
        chunk = file.read(12)
        length = int.from_bytes(chunk[4:8], "little")
        if chunk[:4] == b"RIFF":
            at += 12
            continue
        if length in (0, 0xFFFFFFFF):  # written to a pipe, or padding
            break
        if chunk[:4] == b"LIST" and chunk[8:] == b"movi":
            end = at + 8 + length
        at += 8 + length + length % 2
    return end


def _end_of_mp4_boxes(file: BinaryIO, size: int) -> int:
    """Return the offset where an MP4's media and index boxes end. Some phones append other data after them.

    An `mdat` box that follows the `moov` box is ignored. Some writers overstate its size, and the index in
    `moov` gives the end of the last frame more reliably.
    """
    at = end = 0
    counted = {b"mdat", b"moov", b"moof"}
    while at + 8 <= size:
        file.seek(at)
        box = file.read(16)
        length = int.from_bytes(box[:4])
        if length == 1:
            length = int.from_bytes(box[8:])
        if end and box[4:8] == b"ftyp":  # another file begins
            return at
        if length < 8:  # 0 is "to the end of the file"
            break
        at += length
        if box[4:8] in counted:
            end = at
            counted = {b"moof"} if box[4:8] == b"moov" else counted | {b"mdat"}
    return end
