"""Write the benchmark's video files: `python -m benchmarks.learning FOLDER`."""

from pathlib import Path

import click
import cv2
import numpy as np

from benchmarks.learning.actors import ACTORS, Part
from benchmarks.learning.classes import Action, actions
from fsar.jobs.motion_clips.drawing import FPS, SIDE, opaque, polygon, texture
from fsar.pipeline.video.write import write_video
from fsar.progress import Reporter


def draw_clip(action: Action, rng: np.random.Generator) -> np.ndarray:
    """One clip, uint8 RGB (F, SIDE, SIDE, 3). Speed, viewpoint, textures and camera are random."""
    count = int(rng.integers(16, 29))
    still, time = np.zeros(count), np.linspace(-0.5, 0.5, count)
    scenery = [Part(opaque(texture(rng, 3 * SIDE // 2, 3 * SIDE // 2)), still + 0j, still)]
    for _ in range(rng.integers(3)):
        place = rng.uniform(0.4, 0.55) * SIDE * np.exp(1j * rng.uniform(0, 7))
        drift = complex(*rng.normal(0, 15, 2)) * time
        scenery.append(Part(polygon(rng, rng.uniform(0.05, 0.08)), place + drift, still))

    slant = np.diag([rng.choice([-1, 1]) * rng.uniform(0.75, 1), 1, 1])  # seen from either side
    size, roll = rng.uniform(0.85, 1.15), rng.uniform(-1, 1) * (0.3 if action.actor == "figure" else 0.6)
    viewpoint = _similarity(size * np.exp(1j * roll), complex(*rng.uniform(-12, 12, 2))) @ slant
    zoom = np.exp(complex(*rng.normal(0, [0.08, 0.05])) * time)
    pan = complex(*rng.normal(0, 10, 2)) * time + rng.normal(0, rng.uniform(0, 1), (count, 2)) @ [1, 1j]
    camera = _similarity(zoom, pan + SIDE * (0.5 + 0.5j))

    frames = np.zeros((count, SIDE, SIDE, 3), np.uint8)
    for view, parts in (camera, scenery), (camera @ viewpoint, ACTORS[action.actor](action, count, rng)):
        for picture, positions, angles in parts:
            turn, middle = np.exp(1j * angles), complex(picture.shape[1], picture.shape[0]) / 2
            for frame, matrix in zip(
                frames, view @ _similarity(turn, positions - turn * middle), strict=True
            ):
                moved = cv2.warpAffine(picture, matrix[:2], (SIDE, SIDE))
                cv2.copyTo(
                    cv2.cvtColor(moved, cv2.COLOR_RGBA2RGB), (moved[..., 3] > 127).view(np.uint8), frame
                )
    return frames


def _similarity(factor: complex | np.ndarray, shift: complex | np.ndarray) -> np.ndarray:
    """The matrices (..., 3, 3) of z → factor × z + shift."""
    a, b = np.broadcast_arrays(factor, shift)
    rows = [[a.real, -a.imag, b.real], [a.imag, a.real, b.imag], [0 * a.real, 0 * a.real, 1 + 0 * a.real]]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--clips", default=50, show_default=True, type=click.IntRange(1), help="Clips of each class.")
def main(folder: Path, clips: int) -> None:
    """Write FOLDER/SPLIT/CLASS/CLIP.mp4. Clips that are there already are kept."""
    classes = actions()
    with Reporter(True).task("Drawing", len(classes) * clips, "clips") as advance:
        for number, (action, split) in enumerate(classes.items()):
            (folder / split / action.name).mkdir(parents=True, exist_ok=True)
            for index in range(clips):
                path = folder / split / action.name / f"{number:02}_{index:03}.mp4"
                if not path.exists():
                    write_video(path, draw_clip(action, np.random.default_rng([number, index])), fps=FPS)
                advance(1)


if __name__ == "__main__":
    main()
