"""Support features, kept between calls in the user's cache folder.

Each file is named after a hash of everything that affects its content, and is written atomically. So no file
becomes outdated, and concurrent calls need no lock.
"""

import hashlib
import io
import json
import math
import os
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pooch
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsar.errors import VideoError
from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.clips import FrameArray
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.none.vectors import rival_names
from fsar.pipeline.extractor import Arrays
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.progress import say
from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Source
from fsar.stores.location import Folder
from fsar.stores.schema import LayerName

DAYS_KEPT = 30

_version = cache(version)


class SupportFeatureCache:
    """Wraps a `VideoFeatureExtractor`, and saves the features of clips and prompts for later calls."""

    def __init__(self, features: VideoFeatureExtractor) -> None:
        self._features = features
        self._folder = Folder(Path(pooch.os_cache("fsar"), "support"))
        self._writable = True

    def content_hash(self, source: Source) -> str:
        """Hash the clip's bytes, or give "" if it is unreadable. An unchanged file is not read again."""
        whole = self.file_hash(source)
        return whole if not whole or source.interval == (0, math.inf) else f"{whole} {source.interval}"

    def file_hash(self, source: Source) -> str:
        """Hash the whole video that the clip is a part of."""
        if isinstance(source, FrameArray):
            return source.digest
        source = Source(source.path)
        try:
            changed = Path(source.path).stat().st_ctime_ns  # unlike mtime, a copy never preserves ctime
        except OSError:
            return ""
        key = _file_name(stamp(source), changed)
        if seen := self._get(key):
            return str(seen["digest"])
        if found := digest(source):
            self._put(key, {"digest": np.array(found)})
        return found

    def seconds(self, video: Source, decoder: IsolatedDecoder) -> float | None:
        """Return a whole video's length, or None if it is unreadable or is a folder that states no rate."""
        if isinstance(video, FrameArray):
            return video.seconds
        key = _file_name(self.content_hash(video), "seconds")
        if (arrays := self._get(key)) is None:
            try:
                self._put(key, arrays := {"seconds": np.array(decoder.duration(video))})
            except VideoError:
                return None
        return float(arrays["seconds"])

    def text(self, prompts: Sequence[str]) -> NDArray[Any]:
        key = _file_name(self._features.records["clip"], list(prompts))
        arrays = self._get(key)
        if arrays is None:
            self._put(key, arrays := {"text": self._features.text(prompts)})
        return arrays["text"]

    def rival_text(self) -> Tensor:
        """Return the text embeddings (R, D) of the `rival_names`, in float16."""
        record, names = self._features.records["clip"], rival_names()
        key = _file_name(record, "rivals", names)
        if (arrays := self._get(key)) is None:
            self._put(key, arrays := {"text": self._features.text_in_first_prompt(names)})
        return torch.from_numpy(arrays["text"])

    def extract(self, sources: Sequence[Source]) -> Generator[VideoFeatures | VideoError]:
        """Yield each source's features. The models run only on new clips."""
        features, hashes = self._features, [self.content_hash(source) for source in sources]
        records = {kind: record | {"prompts": None} for kind, record in features.records.items()}
        names = [list(features.spec.arrays(kind)) for kind in records]
        keys = [_file_name(records, names, content) for content in hashes]
        cached = [self._touch(key) for key in keys]
        missing = [source for source, is_cached in zip(sources, cached, strict=True) if not is_cached]
        with closing(features.extract(missing, len(missing))) as fresh:
            for source, content, key, is_cached in zip(sources, hashes, keys, cached, strict=True):
                if is_cached and (arrays := self._get(key)):
                    yield {
                        LayerName(kind): {
                            name: arrays[f"{kind}.{name}"] for name in features.spec.arrays(kind)
                        }
                        for kind in features.records
                    }
                    continue
                (result,) = features.extract([source], 1) if is_cached else [next(fresh)]
                if not isinstance(result, VideoError) and content and self.content_hash(source) == content:
                    self._put(
                        key, {f"{layer}.{name}": x for layer in result for name, x in result[layer].items()}
                    )
                yield result
        if missing:
            self._drop_unused()

    def _touch(self, key: str) -> bool:
        """Set a file's modification time to now, to record its use. Return whether it can be read."""
        path = self._folder.root / key
        with suppress(OSError):
            os.utime(path)
        return os.access(path, os.R_OK)

    def _get(self, key: str) -> Arrays | None:
        """Read a file's arrays. Return None if it is missing or fails its checksum."""
        self._touch(key)
        try:
            with (self._folder.root / key).open("rb") as file:
                return dict(np.lib.npyio.NpzFile(file))
        except (OSError, ValueError, EOFError, BadZipFile):
            return None

    def _put(self, key: str, arrays: Arrays) -> None:
        if not self._writable:
            return
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        try:
            self._folder.put(key, buffer.getvalue())
        except OSError as error:
            self._writable = False
            say(
                f"Support features cannot be kept in {self._folder} ({error.strerror}), so each call will "
                "compute them again. Set XDG_CACHE_HOME to a folder with room that you can write to."
            )

    def _drop_unused(self) -> None:
        oldest = time.time() - DAYS_KEPT * 24 * 3600
        for path in self._folder.root.glob("[0-9a-f]" * 32 + ".*"):
            with suppress(OSError):  # another call may be doing the same
                if path.stat().st_mtime < oldest:
                    path.unlink()


def _file_name(*facts: object) -> str:
    """Hash `facts` and fsar's version, since another release may compute different features."""
    text = json.dumps([_version("fsar"), *facts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32] + ".npz"
