"""A checksum inside a JSON document, so that a changed digit of a label or a row cannot pass unseen."""

import re

import google_crc32c

_KEY = b', "crc32c": "'
_ENDING = re.compile(rb'([0-9a-f]{8})"}+\s*')


def add_checksum(document: bytes, depth: int) -> bytes:
    """Add a last key to the object that the document's last `depth` braces close: the CRC of all before."""
    covered = document[:-depth] + _KEY
    return b'%s%08x"%s' % (covered, google_crc32c.value(covered), document[-depth:])


def verify_checksum(document: bytes) -> bytes:
    """The same document. Raises ValueError where it is not as it was sealed."""
    covered, key, rest = document.rpartition(_KEY)
    ending = _ENDING.fullmatch(rest)
    if not key or not ending or int(ending[1], 16) != google_crc32c.value(covered + key):
        raise ValueError("it fails its checksum")
    return document
