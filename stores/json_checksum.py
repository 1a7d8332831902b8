"""Store a checksum inside a JSON document, so that a changed digit of a label or a row is detected."""

import re

import google_crc32c

_KEY = b', "crc32c": "'
_ENDING = re.compile(rb'([0-9a-f]{8})"}+\s*')


def add_checksum(document: bytes, depth: int) -> bytes:
    """Add the CRC-32C of all preceding bytes as the last key of the object at nesting level `depth`."""
    covered = document[:-depth] + _KEY
    return b'%s%08x"%s' % (covered, google_crc32c.value(covered), document[-depth:])


def verify_checksum(document: bytes) -> bytes:
    """Return the document unchanged, or raise ValueError if its checksum is missing or wrong."""
    covered, key, rest = document.rpartition(_KEY)
    ending = _ENDING.fullmatch(rest)
    if not key or not ending or int(ending[1], 16) != google_crc32c.value(covered + key):
        raise ValueError("it fails its checksum")
    return document
