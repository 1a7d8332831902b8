"""Support features, kept between calls in the user's cache folder.

A file is named after a hash of all that decides its content, and appears whole or not at all. So nothing goes
stale, and calls that run at once need no lock.
"""

import hashlib
import io
import json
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
from numpy.typing import NDArray

from fsar.errors import VideoError
from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.pipeline.extractor import Arrays
from fsar.progress import say
from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Source
from fsar.stores.location import Folder
from fsar.stores.schema import LayerName

DAYS_KEPT = 30

_version = cache(version)


class SupportFeatureCache:
    """`VideoFeatureExtractor`, for clips and prompts that will come again."""

    def __init__(self, features: VideoFeatureExtractor) -> None:
        self._features = features
        self._folder = Folder(Path(pooch.os_cache("fsar"), "support"))
        self._writable = True

    def content(self, source: Source) -> str:
        """A hash of the clip's bytes, read only if its size or times have changed. Empty if unreadable."""
        try:
            changed = Path(source.path).stat().st_ctime_ns  # which, unlike the usual time, no copy preserves
        except OSError:
            return ""
        key = _name(stamp(source), changed)
        if seen := self._get(key):
            return str(seen["digest"])
        if found := digest(source):
            self._put(key, {"digest": np.array(found)})
        return found

    def text(self, prompts: Sequence[str]) -> NDArray[Any]:
        key = _name(self._features.records["clip"], list(prompts))
        arrays = self._get(key)
        if arrays is None:
            self._put(key, arrays := {"text": self._features.text(prompts)})
        return arrays["text"]

    def extract(
        self, sources: Sequence[Source], contents: Sequence[str]
    ) -> Generator[VideoFeatures | VideoError]:
        """Each source's features, given its `content`. Only new clips reach the models."""
        features = self._features
        records = {kind: record | {"prompts": None} for kind, record in features.records.items()}
        keys = [_name(records, content) for content in contents]
        held = [self._touch(key) for key in keys]
        lacking = [source for source, is_held in zip(sources, held, strict=True) if not is_held]
        with closing(features.extract(lacking, len(lacking))) as fresh:
            for source, content, key, is_held in zip(sources, contents, keys, held, strict=True):
                if is_held and (arrays := self._get(key)):
                    yield {
                        LayerName(kind): {
                            name: arrays[f"{kind}.{name}"] for name in features.spec.arrays(kind)
                        }
                        for kind in features.records
                    }
                    continue
                (result,) = features.extract([source], 1) if is_held else [next(fresh)]
                if not isinstance(result, VideoError) and content and self.content(source) == content:
                    self._put(
                        key, {f"{layer}.{name}": x for layer in result for name, x in result[layer].items()}
                    )
                yield result
        if lacking:
            self._drop_unused()

    def _touch(self, key: str) -> bool:
        """Whether a file is there. Its time becomes that of its last use."""
        path = self._folder.root / key
        with suppress(OSError):
            os.utime(path)
        return os.access(path, os.R_OK)

    def _get(self, key: str) -> Arrays | None:
        """None where a file is absent or fails its checksum."""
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


def _name(*facts: object) -> str:
    """Another release may compute other features from the same settings, so its version counts too."""
    text = json.dumps([_version("fsar"), *facts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32] + ".npz"
