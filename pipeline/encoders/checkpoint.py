"""A model's files, in a user's folder or on the Hugging Face hub. No model is loaded here."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fsar.errors import FsarError, UsageError
from fsar.hardware import out_of_memory
from fsar.stores.fingerprint import file_digest

TRANSFORMERS_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_SMALL_FILES = ("*.json", "*.txt", "*.model")
"""Configurations and tokenizers. They are downloaded first, so they exist whenever the weights do."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    name: str
    """A repository on the hub, or an absolute folder."""
    flag: str
    """The flag that names this model, such as `--dino`, for error messages."""
    weight_patterns: tuple[str, ...] = TRANSFORMERS_WEIGHTS
    """Patterns for the file names of the weights, in order of preference."""
    revision: str | None = None
    """None takes the revision that was downloaded before, or else the newest."""

    @classmethod
    def find(cls, name: str, flag: str, **more: Any) -> "Checkpoint":
        """Use the folder `name` if it exists, or else the hub's repository of that name."""
        if (folder := Path(name).expanduser()).is_dir():
            return cls(name=str(folder.absolute()), flag=flag, **more)
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name := name.removeprefix("hf-hub:")):
            raise UsageError(
                f"{flag} is {name!r}, which is neither a folder nor a name on huggingface.co (OWNER/MODEL)."
            )
        return cls(name=name, flag=flag, **more)

    @property
    def is_local(self) -> bool:
        return Path(self.name).is_absolute()

    @property
    def is_pinned(self) -> bool:
        return self.revision is not None and not self.is_local

    @cached_property
    def folder(self) -> Path:
        """The folder of the configuration. The weights may not be in it yet."""
        if self.is_local:
            return Path(self.name)
        with suppress(FsarError):
            if self._weights_in(folder := self._snapshot(self.weight_patterns[:1], local_files_only=True)):
                return folder  # without asking the network
        return self._snapshot(_SMALL_FILES)

    @cached_property
    def weights(self) -> list[Path]:
        """The files of the weights, downloaded on first use."""
        found = self._weights_in(self.folder)
        for pattern in () if self.is_local else self.weight_patterns:
            found = found or self._weights_in(self._snapshot([pattern], revision=self.folder.name))
        if not found:
            raise FsarError(f"{self.name} has no weights ({self.weight_patterns[0]}). Check {self.flag}.")
        return found

    @cached_property
    def digest(self) -> str:
        first, *more = map(weights_digest, self.weights)
        return hashlib.sha256("".join([first, *more]).encode()).hexdigest()[:16] if more else first

    def read_json(self, file: str) -> dict[str, Any]:
        path = self.folder / file
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            raise UsageError(f"{self.name} has no readable {file}, which {self.flag} needs.") from error

    def _weights_in(self, folder: Path) -> list[Path]:
        return next(filter(None, (sorted(folder.glob(each)) for each in self.weight_patterns)), [])

    def _snapshot(self, patterns: Iterable[str], **options: Any) -> Path:
        from huggingface_hub import snapshot_download

        options = {"revision": self.revision, "allow_patterns": list(patterns)} | options
        try:
            return Path(snapshot_download(self.name, **options))
        except Exception as error:  # the hub passes on the errors of whichever HTTP library it uses
            raise FsarError(
                f"{self.name} could not be downloaded from huggingface.co ({type(error).__name__}). Check "
                "the name and the network, and run the same command again. A gated model needs "
                f"`hf auth login`. Or download it elsewhere and give its folder as {self.flag} DIR."
            ) from error


def weights_digest(path: Path) -> str:
    """Return 16 hex digits of a file's SHA-256. In the hub's cache, they are read from the file's name."""
    stored = path.resolve()
    named_by_hash = stored.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", stored.name)
    return (stored.name if named_by_hash else file_digest(path))[:16]


def known_name(name: str, known: Iterable[str]) -> str | None:
    """The usual spelling of a name such as `vit-b-16` or `dinov2-small`, if it is one of the `known`."""

    def plain(text: str) -> str:
        return re.sub(r"^facebook/|-quickgelu$|[-/]", "", text.lower())

    return None if name.startswith(("/", ".")) else {plain(key): key for key in known}.get(plain(name))


@contextmanager
def loading(what: object, check: str) -> Iterator[None]:
    """Turn a library's failure to read a model into a message."""
    try:
        yield
    except Exception as error:  # each library and each format of weights has errors of its own
        if isinstance(error, FsarError) or out_of_memory(error):
            raise
        reason = str(error).strip().partition("\n")[0][:200]
        raise FsarError(
            f"{what} could not be loaded ({reason}). Download it again, or check {check}."
        ) from error
