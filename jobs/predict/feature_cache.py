"""Support features, kept between calls in the user's cache folder."""

import math
import time
from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fsar.errors import VideoError
from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.array_files import DAYS_KEPT, ArrayFiles, file_name
from fsar.jobs.predict.clips import FrameArray
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.none.vectors import rival_names
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.stores.fingerprint import digest, stamp
from fsar.stores.listing import Source
from fsar.stores.schema import LayerName


class SupportFeatureCache:
    """Wraps a `VideoFeatureExtractor`, and saves the features of clips and prompts for later calls."""

    def __init__(self, features: VideoFeatureExtractor) -> None:
        self._features = features
        self._files = ArrayFiles("support", "Support features")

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
        if not (stamped := stamp(source)):
            return ""
        key = file_name(stamped, changed)
        if seen := self._files.get(key):
            return str(seen["digest"])
        if found := digest(source):
            self._files.put(key, {"digest": np.array(found)})
        return found

    def seconds(self, video: Source, decoder: IsolatedDecoder) -> float | None:
        """Return a whole video's length, or None if it is unreadable or is a folder that states no rate."""
        if isinstance(video, FrameArray):
            return video.seconds
        key = file_name(content := self.content_hash(video), "seconds")
        if (arrays := self._files.get(key)) is None:
            try:
                arrays = {"seconds": np.array(decoder.duration(video))}
            except VideoError:
                return None
            if content:
                self._files.put(key, arrays)
        return float(arrays["seconds"])

    def text(self, prompts: Sequence[str]) -> NDArray[Any]:
        key = file_name(self._features.records["clip"], list(prompts))
        arrays = self._files.get(key)
        if arrays is None:
            self._files.put(key, arrays := {"text": self._features.text(prompts)})
        return arrays["text"]

    def rival_text(self) -> Tensor:
        """Return the text embeddings (R, D) of the `rival_names`, in float16."""
        record, names = self._features.records["clip"], rival_names()
        key = file_name(record, "rivals", names)
        if (arrays := self._files.get(key)) is None:
            self._files.put(key, arrays := {"text": self._features.text_in_first_prompt(names)})
        return torch.from_numpy(arrays["text"])

    def extract(self, sources: Sequence[Source]) -> Generator[VideoFeatures | VideoError]:
        """Yield each source's features. The models run only on new clips."""
        features, hashes = self._features, [self.content_hash(source) for source in sources]
        records = {kind: record | {"prompts": None} for kind, record in features.records.items()}
        names = [list(features.spec.arrays(kind)) for kind in records]
        keys = [file_name(records, names, content) for content in hashes]
        cached = [self._files.touch(key) for key in keys]
        missing = [source for source, is_cached in zip(sources, cached, strict=True) if not is_cached]
        with closing(features.extract(missing, len(missing))) as fresh:
            for source, content, key, is_cached in zip(sources, hashes, keys, cached, strict=True):
                if is_cached and (arrays := self._files.get(key)):
                    yield {
                        LayerName(kind): {
                            name: arrays[f"{kind}.{name}"] for name in features.spec.arrays(kind)
                        }
                        for kind in features.records
                    }
                    continue
                (result,) = features.extract([source], 1) if is_cached else [next(fresh)]
                if not isinstance(result, VideoError) and content and self.content_hash(source) == content:
                    self._files.put(
                        key, {f"{layer}.{name}": x for layer in result for name, x in result[layer].items()}
                    )
                yield result
        if missing:
            self._drop_unused()

    def _drop_unused(self) -> None:
        oldest = time.time() - DAYS_KEPT * 24 * 3600
        for path in self._files.root.glob("[0-9a-f]" * 32 + ".*"):
            with suppress(OSError):  # another call may be doing the same
                if path.stat().st_mtime < oldest:
                    path.unlink()
