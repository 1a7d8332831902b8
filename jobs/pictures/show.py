"""Draw one video of a cache: its clusters, its points and their trails."""

import difflib
import io
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from fsar.errors import UsageError, VideoError
from fsar.jobs.pictures.contact_sheet import contact_sheet
from fsar.jobs.pictures.drawing import cluster_colours, draw_masks, draw_tracks, height_colours
from fsar.jobs.pictures.frames import frames_of
from fsar.jobs.pictures.masks import find_masks
from fsar.outputs import MARK, require_replaceable, write_output
from fsar.pipeline.video.write import encode_video
from fsar.progress import say
from fsar.stores.cache import Cache, open_cache
from fsar.terminal import fsar_command

SIDES = {".gif": 400, ".mp4": 560, ".png": 280}
"""The longer side of a frame in each format, in pixels."""
_STRIP_COLUMNS = 8
_OLDEST_OPACITY = 0.35  # of the start of a trail, in the last frame
_LAST_FRAME_REPEATS = 3  # it shows the whole trails, so an animation pauses on it


def show(cache: Cache | str | Path, video_id: str, out: str | Path, *, variant: str | None = None) -> Path:
    """Draw a video's cached frames as a GIF, an MP4 or a PNG strip, by the extension of `out`.

    `variant` picks the points of `fsar extract --variant`. Anything left out is reported on standard error.
    """
    out = Path(out).expanduser()
    suffix = out.suffix.lower()
    if suffix not in SIDES or out.is_dir():
        raise UsageError(f"Cannot draw into {out}. Name a file that ends in one of {', '.join(SIDES)}.")
    cache = cache if isinstance(cache, Cache) else open_cache(cache, keep_copy=False)
    row, layer = _row_of(cache, video_id), _motion_layer(cache, variant)
    _refuse_overwriting_data(cache, out)
    require_replaceable(out)
    if reason := cache.layer(layer).failed.get(row):
        raise VideoError(f"{video_id} has no points to draw, because its extraction failed: {reason}")

    tracks, visible, cluster = (
        cache.read(layer, name, [row])[0] for name in ("tracks", "visible", "cluster")
    )
    frames, masks = frames_of(cache, row, layer), find_masks(cache, row, layer)
    settings = cache.layer(layer).settings
    grid = settings["sampling"] == "grid"
    footer = []
    if frames.problem:
        say(f"Drawing without the video's frames. {frames.problem}")
        footer.append("Drawn without the video: it has moved or changed.")
    if masks is None and "patch_weights" in settings:
        say(f"Drawing without the clusters: the cache lacks the patches that {layer} chose its points from.")

    pixels = list(frames.resized(SIDES[suffix]).values())
    fade = _OLDEST_OPACITY ** (1 / len(pixels))
    colours = height_colours(tracks[0]) if grid else cluster_colours(cluster)
    kind = "Grid points" if grid else "Published tracks" if settings["tracker"] == "published" else "Points"
    rows = {} if masks is None else {"Clusters": list(map(draw_masks, pixels, masks))}
    rows[f"{kind} and trails"] = [
        draw_tracks(frame, tracks[: t + 1], visible[: t + 1], colours, fade) for t, frame in enumerate(pixels)
    ]
    times = [
        f"frame {t + 1}" if frames.times is None else f"{frames.times[t]:.2f} s" for t in range(len(tracks))
    ]
    if suffix == ".png":
        labelled = [
            [
                (f"{title}, {times[t]}" if t == start else times[t], drawn[t])
                for t in range(start, min(start + _STRIP_COLUMNS, len(times)))
            ]
            for start in range(0, len(times), _STRIP_COLUMNS)
            for title, drawn in rows.items()
        ]
        text = PngInfo()
        text.add_text("Comment", MARK)
        content = _encode(contact_sheet(labelled, footer), "PNG", pnginfo=text)
    else:
        pages = [
            contact_sheet([[(f"{title}, {time}", drawn[t]) for title, drawn in rows.items()]], footer)
            for t, time in enumerate(times)
        ]
        content = _animate(out, pages)
    write_output(out, content)
    return out


def _row_of(cache: Cache, video_id: str) -> int:
    if video_id in cache.ids:
        return cache.ids.index(video_id)
    wanted = video_id.casefold()
    ids = {each.casefold(): each for each in cache.ids}
    nearest = sorted((each for each in ids if wanted in each), key=len)[:3]
    for cutoff in (0.95, 0.8, 0.5):  # a high cutoff skips the slow comparison for most ids
        nearest = nearest or difflib.get_close_matches(wanted, ids, cutoff=cutoff)
    nearest = nearest or [each for each in ids if each.startswith(wanted.partition("/")[0])][:3]
    hint = f" Did you mean {' or '.join(repr(ids[each]) for each in nearest)}?" if nearest else ""
    command = fsar_command("info", cache.location, "--videos")
    raise UsageError(f"{cache.location} has no video {video_id!r}.{hint} `{command}` lists the ids.")


def _motion_layer(cache: Cache, variant: str | None) -> str:
    name = f"motion.{variant}" if variant else "motion"
    if variant and name not in cache.variants("motion"):
        have = [each for n in cache.variants("motion") if (each := cache.layer(n).name.variant)]
        raise UsageError(
            f"{cache.location} has no points of a variant {variant!r}. Leave out --variant"
            + (f", or choose from: {', '.join(have)}." if have else ".")
        )
    return name


def _refuse_overwriting_data(cache: Cache, out: Path) -> None:
    """A mistyped `-o` must not replace a video of the data set, or add an image to a folder of frames."""
    taken = {out.name, out.absolute().parent.name}
    for row in cache.manifest.rows:
        if row.path.rpartition("/")[2] in taken and out.resolve().is_relative_to(Path(row.path).resolve()):
            raise UsageError(f"Writing {out} would change the cache's video {row.id}. Choose another -o.")


def _animate(out: Path, pages: list[Image.Image]) -> bytes:
    fps = min(max(len(pages) // 2, 4), 10)  # two seconds, unless that is too slow or fast to follow
    size = max(page.size for page in pages)  # labels may be wider than a narrow video
    pages = [page.crop((0, 0, *size)) for page in pages + pages[-1:] * _LAST_FRAME_REPEATS]
    if out.suffix.lower() == ".gif":
        # One palette for all frames, so that a cluster's colour does not flicker.
        palette = Image.fromarray(
            np.concatenate([np.asarray(page) for page in pages[:-_LAST_FRAME_REPEATS]])
        ).quantize(method=Image.Quantize.FASTOCTREE)
        first, *rest = (page.quantize(palette=palette) for page in pages)
        return _encode(
            first, "GIF", save_all=True, append_images=rest, duration=1000 // fps, loop=0, comment=MARK
        )
    return encode_video(out.name, map(np.asarray, pages), fps=fps, comment=MARK)


def _encode(image: Image.Image, kind: str, **options: object) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, kind, **options)
    return encoded.getvalue()
