"""Extract a data set into a cache."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fsar.errors import FsarError, UsageError
from fsar.jobs.extract.plan import (
    ExtractionJob,
    bytes_needed,
    choose_layers,
    plan_tasks,
    with_cache_defaults,
    with_cached_clip_settings,
)
from fsar.jobs.extract.workers import PoolSettings, choose_pool, require_persistent_paths
from fsar.pipeline.datasets import ListingOptions, list_videos
from fsar.pipeline.datasets.splitting import WAYS
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.settings import FeatureSettings, flag
from fsar.pipeline.video.decode import require_decoder
from fsar.progress import Progress, say
from fsar.stores.groups import OWN_DATA
from fsar.stores.listing import SPLITS, Listing
from fsar.stores.location import locate
from fsar.stores.manifest import Manifest, read_manifest
from fsar.stores.rows import RowMatch, known_splits, match_rows, reconcile
from fsar.stores.schema import VARIANT, row_bytes
from fsar.stores.splits import inherited_splits, joint_splits, leaks, refuse_leaks
from fsar.stores.writer import CacheWriter, open_writer

_FAILURES_NAMED = 10


@dataclass(frozen=True, kw_only=True)
class ExtractOptions:
    """The options of an extraction that do not change the values of any feature."""

    variant: str | None = None
    redo: Collection[str] = ()
    allow_missing: bool = False
    timeout: float = 60.0
    pool: PoolSettings = field(default_factory=PoolSettings)
    command: Sequence[str] = ()
    """The data set and its flags as typed. The cache stores them, so that messages can show the command."""

    def __post_init__(self) -> None:
        if self.variant is not None and not re.fullmatch(VARIANT, self.variant):
            raise UsageError(f"--variant is {self.variant!r}; use up to 40 small letters, digits, - and _.")


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """The result of an extraction."""

    cache: str
    videos: int
    """The number of usable videos. `extracted` of them were extracted by this run."""
    extracted: int
    failed: Mapping[str, str]
    """The reason for each failure, by video id."""

    def failures(self) -> str:
        lines = [f"  {video}: {reason}" for video, reason in self.failed.items()]
        if (more := len(lines) - _FAILURES_NAMED) > 0:
            lines[_FAILURES_NAMED:] = [f"  ... and {more} more, which `fsar info` lists."]
        return "\n".join(lines)


def list_dataset(cache: str | Path, dataset: str, data: Path, options: ListingOptions) -> Listing:
    """List a data set. Each class stays in the split that it has in the cache, even if it was renamed.

    In a user's own data, the same footage must not be in two splits. When fsar chooses the split, it puts
    classes that share footage together.
    """
    require_persistent_paths({"--cache": cache, "--data": data, "--splits": options.splits})
    manifest = read_manifest(locate(cache)) or Manifest()
    known = known_splits(manifest)
    listing = list_videos(dataset, data, replace(options, known_splits=known))
    if dataset not in OWN_DATA:
        return listing
    matches = match_rows(manifest, listing)

    def relist(splits: Mapping[str, str]) -> tuple[Listing, list[RowMatch]]:
        again = list_videos(dataset, data, replace(options, known_splits=splits))
        return again, match_rows(manifest, again)

    known |= (inherited := inherited_splits(manifest, matches))
    if any(inherited.get(video.label, video.split) != video.split for video in listing.videos):
        listing, matches = relist(known)
    if leaks(matches):
        joint = joint_splits(matches, known, WAYS)
        listing, matches = relist(joint | known)
        refuse_leaks(matches)
        say(f"Classes that share footage are kept in one split: {', '.join(map(repr, sorted(joint)))}.")
    return listing


def dry_run_summary(listing: Listing, settings: FeatureSettings) -> dict[str, Any]:
    """Return what `--dry-run` shows: the splits, and the size of the whole cache. No model is loaded."""
    spec = FeatureSpec(settings=settings)
    videos = Counter(video.split for video in listing.videos)
    classes = Counter(split for split, _ in {(video.split, video.label) for video in listing.videos})
    return {
        "splits": {
            split: {
                "classes": classes[split],
                "videos": videos[split],
                "missing": listing.missing.get(split, 0),
            }
            for split in SPLITS
            if videos[split] or listing.missing.get(split)
        },
        "bytes": sum(
            row_bytes(spec.arrays(layer.kind)) * (videos["train"] if layer.view else videos.total())
            for layer in spec.layers()
        ),
    }


def extract(
    listing: Listing, cache: str | Path, settings: FeatureSettings, options: ExtractOptions | None = None
) -> Extraction:
    """Extract the videos of `listing` that `cache` does not hold yet.

    If some videos fail, the others are saved before the error is raised.
    """
    options = options or ExtractOptions()
    require_persistent_paths({"--cache": cache} | _paths(settings))
    location = locate(cache)
    _require_found(listing, options)
    require_decoder(settings.decoder)
    if settings.tracks_from:
        _require_unique_whole_files(listing)
    pool = choose_pool(options.pool)
    manifest = read_manifest(location) or Manifest()
    settings = with_cache_defaults(settings, manifest, pool.precision, redo=options.redo)
    spec = FeatureSpec(settings=settings, fps=listing.fps, flippable=listing.flippable)
    spec = with_cached_clip_settings(spec, manifest, options.variant)
    if "tokens" in options.redo and not spec.settings.clip_tokens:
        raise UsageError("--redo tokens needs --clip-tokens K, which says which tokens to cache.")
    kinds = dict.fromkeys(layer.kind for layer in spec.layers())
    if unknown := set(options.redo) - kinds.keys():
        raise UsageError(f"--redo is {unknown.pop()!r}; these settings make {', '.join(kinds)}.")
    records = {layer: spec.record(layer) for layer in spec.layers()}  # This raises if weights are missing.
    with _resumable(), open_writer(location) as writer:
        manifest = writer.manifest
        reconcile(manifest, listing)
        layers = choose_layers(writer, spec, variant=options.variant, redo=options.redo)
        staged = [str(layer.name) for layer in layers.values() if layer.path != str(layer.name)]
        if not (manifest.command and (options.variant or staged)):
            manifest.command = list(options.command)
        tasks = plan_tasks(manifest, layers)
        writer.require_room(
            bytes_needed(tasks, layers),
            "name a --cache on another disk, or halve the size of the patches with --storage int8",
        )
        writer.save()
        left = {row.row for task in tasks for row in task.rows}
        if tasks:
            paths = {name: layer.path for name, layer in layers.items()}
            job = ExtractionJob(
                cache=location.url,
                holder=writer.holder,
                spec=replace(spec),  # a copy, without the models that it has loaded
                paths=paths,
                records=records,
                arrays={name: list(layer.arrays) for name, layer in layers.items()},
                videos=len(left),
                timeout=options.timeout,
            )
            total = len(listing.videos)
            with (
                Progress("Extracting", total, done=total - len(left)) as progress,
                closing(pool.run(job, tasks, progress.advance)) as commits,
            ):
                for commit in commits:
                    writer.commit(commit)
            writer.save()
            writer.clean_up()  # a worker that was killed may have left half a shard
        failed = {row: why for layer in layers.values() for row, why in layer.failed.items() if row in left}
        result = Extraction(
            cache=location.url,
            videos=len(listing.videos) - len(failed),
            extracted=len(left) - len(failed),
            failed={manifest.rows[row].id: why for row, why in sorted(failed.items())},
        )
        if staged:
            _finish_redo(writer, staged, result, options)
    if result.failed and not (options.allow_missing and result.videos):
        raise FsarError(
            f"{len(result.failed)} of {len(listing.videos)} videos failed, and the other {result.videos} are "
            f"in {location}. Fix or remove these and run the same command again, or pass --allow-missing to "
            f"go on without them:\n{result.failures()}"
        )
    return result


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        say("Interrupted. The finished shards are kept, and the same command resumes from them.")
        raise


def _paths(settings: FeatureSettings) -> dict[str, Path]:
    """Return the settings that are files or folders, by their flags."""
    models = {name: getattr(settings, name) for name in ("dino", "clip", "video_model")}
    folders = {name: Path(value) for name, value in models.items() if value and Path(value).is_dir()}
    return {
        flag(name): value for name, value in (vars(settings) | folders).items() if isinstance(value, Path)
    }


def _require_found(listing: Listing, options: ExtractOptions) -> None:
    missing = sum(listing.missing.values())
    if not listing.videos or (missing and not options.allow_missing):
        examples = (
            f", among them {', '.join(listing.examples_missing[:3])}" if listing.examples_missing else ""
        )
        raise FsarError(
            f"{len(listing.videos)} videos of {listing.dataset} were found and {missing} were not{examples}. "
            "Check --data"
            + (", or pass --allow-missing to go on with what is there" if listing.videos else "")
            + "; --dry-run shows each split."
        )


def _require_unique_whole_files(listing: Listing) -> None:
    """Check that each video is a whole file with a unique name, since published tracks are found by name."""
    owners: dict[str, str] = {}
    for video in listing.videos:
        source = video.source
        if source.start or source.end is not None:
            raise FsarError(
                f"{video.id} is part of a file, so --tracks-from has no tracks for it. Leave out that flag."
            )
        if (owner := owners.setdefault(source.stem, video.id)) != video.id:
            raise FsarError(
                f"{owner} and {video.id} would both take their tracks from {source.stem}.pkl. Give each "
                "video a name of its own, or leave out --tracks-from."
            )


def _finish_redo(writer: CacheWriter, names: list[str], result: Extraction, options: ExtractOptions) -> None:
    """Replace the old layers with the new ones, unless videos would be lost without `--allow-missing`."""
    manifest = writer.manifest
    for name in (name for name in names if name in manifest.layers):
        old, new = manifest.layers[name], manifest.staged[name]
        lost = (old.written - new.written) & manifest.wanted(new)
        if len(lost) > (len(new.written) if options.allow_missing else 0):
            raise FsarError(
                f"The old {name} layer stays, since the new one lacks {len(lost)} of its videos. Fix these "
                "and run the same command again"
                + ("" if options.allow_missing else ", or pass --allow-missing to go on without them")
                + f":\n{result.failures()}"
            )
    if not options.variant:
        manifest.command = list(options.command)
    writer.promote(names)
