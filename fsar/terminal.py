"""Make text safe for a terminal, so that the name of a file or a class cannot act as a control code."""

import re
import shlex

UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, changes of writing direction, and the bytes of a file name that are not UTF-8."""
LAYOUT = "\n\t"


def printable(text: str, keep: str = "") -> str:
    """Replace control characters with escape sequences, except those in `keep`."""
    return UNPRINTABLE.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def fsar_command(*arguments: object) -> str:
    """Format an `fsar` command for a message, quoted so that it can be pasted into a shell."""
    return shlex.join(["fsar", *map(str, arguments)])
