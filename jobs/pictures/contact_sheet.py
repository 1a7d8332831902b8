"""Lay frames out in a labelled grid."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from fsar.pipeline.video.clip import Pixels

_BACKGROUND, _TEXT_COLOUR = (20, 23, 28), (214, 219, 226)
_GAP, _LINE_HEIGHT, _FONT_SIZE = 6, 26, 15

Panel = tuple[str, Pixels]
"""A label, and the frame below it."""


def contact_sheet(rows: Sequence[Sequence[Panel]], footer: Sequence[str]) -> Image.Image:
    """Draw panels of one size, above a legend and the `footer`. The font has only Latin letters."""
    font = ImageFont.load_default(_FONT_SIZE)
    height, width = rows[0][0][1].shape[:2]
    column_width = _GAP + max(width, *(round(font.getlength(label)) for row in rows for label, _ in row))
    bottom = len(rows) * (_LINE_HEIGHT + height)
    widest = max(len(rows[0]) * column_width, 200, *(round(font.getlength(line)) + _GAP for line in footer))
    image = Image.new("RGB", (widest + _GAP, bottom + _LINE_HEIGHT * (1 + len(footer)) + _GAP), _BACKGROUND)
    pen = ImageDraw.Draw(image)

    def write(left: int, top: int, text: str) -> None:
        pen.text((left, top + _LINE_HEIGHT // 2), text, _TEXT_COLOUR, font, anchor="lm")

    for y, row in enumerate(rows):
        for x, (label, frame) in enumerate(row):
            left, top = _GAP + x * column_width, y * (_LINE_HEIGHT + height)
            write(left, top, label)
            image.paste(Image.fromarray(frame), (left, top + _LINE_HEIGHT))
    for left, word, fill in ((_GAP, "visible", _TEXT_COLOUR), (_GAP + 84, "hidden", None)):
        pen.circle((left + 6, bottom + 3 + _LINE_HEIGHT // 2), 4, fill, _TEXT_COLOUR)
        write(left + 16, bottom + 3, word)
    for n, line in enumerate(footer, 1):
        write(_GAP, bottom + n * _LINE_HEIGHT, line)
    return image
