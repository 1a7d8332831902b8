"""Lay frames out in a labelled grid."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from fsar.pipeline.video.clip import Pixels

_GROUND, _INK = (20, 23, 28), (214, 219, 226)
_GAP, _LINE, _LETTERS = 6, 26, 15

Panel = tuple[str, Pixels]
"""A frame, and the words above it."""


def sheet(rows: Sequence[Sequence[Panel]], footer: Sequence[str]) -> Image.Image:
    """Panels of one size, with the key to the points and any further lines beneath. The font is Latin."""
    font = ImageFont.load_default(_LETTERS)
    height, width = rows[0][0][1].shape[:2]
    across = _GAP + max(width, *(round(font.getlength(label)) for row in rows for label, _ in row))
    bottom = len(rows) * (_LINE + height)
    widest = max(len(rows[0]) * across, 200, *(round(font.getlength(line)) + _GAP for line in footer))
    image = Image.new("RGB", (widest + _GAP, bottom + _LINE * (1 + len(footer)) + _GAP), _GROUND)
    pen = ImageDraw.Draw(image)

    def write(left: int, top: int, text: str) -> None:
        pen.text((left, top + _LINE // 2), text, _INK, font, anchor="lm")

    for y, row in enumerate(rows):
        for x, (label, frame) in enumerate(row):
            left, top = _GAP + x * across, y * (_LINE + height)
            write(left, top, label)
            image.paste(Image.fromarray(frame), (left, top + _LINE))
    for left, word, fill in ((_GAP, "visible", _INK), (_GAP + 84, "hidden", None)):
        pen.circle((left + 6, bottom + 3 + _LINE // 2), 4, fill, _INK)
        write(left + 16, bottom + 3, word)
    for n, line in enumerate(footer, 1):
        write(_GAP, bottom + n * _LINE, line)
    return image
