"""A fitted classifier as one safetensors file. Its metadata is JSON, and holds no path and no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

import safetensors.torch
import torch
from pydantic import Field, TypeAdapter
from safetensors import SafetensorError
from torch import Tensor

from fsar.code_hash import code_hash
from fsar.errors import FsarError, UsageError
from fsar.jobs.predict.none.rule import Coefficients, NoneRule
from fsar.jobs.predict.scorer import Scorer
from fsar.outputs import MARK, is_unchanged
from fsar.train.heads import METHODS
from fsar.train.heads.base import Embedding, Head, Inputs
from fsar.train.heads.fused.head import Fused
from fsar.train.machine import Machine, out_of_memory
from fsar.train.run_files import describe
from fsar.train.settings.methods import Method, MethodChoice, find_method
from fsar.train.settings.run_settings import resolve

FORMAT = 1
_KEY = "fsar-classifier"


@dataclass(frozen=True, kw_only=True)
class Description:
    """The file's JSON."""

    classes: Annotated[list[str], Field(min_length=1)]
    durations: list[float]
    method: str
    code: str | None
    """A hash of the code of a user's head."""
    settings: dict[str, Any]
    """The head's own settings."""
    shapes: dict[str, tuple[int, ...]]
    train_classes: int
    layers: Annotated[dict[str, dict[str, Any]], Field(min_length=1)]
    """The settings of the features, by kind of layer."""
    none_rule: Coefficients


def pack(description: Description, scorer: Scorer, for_windows: Scorer) -> bytes:
    """The file's content, for `write_output`, whose mark is the checksum."""
    parts: dict[str, Mapping[str, Tensor]] = {
        "head": used_weights(scorer.head),
        "prototypes": scorer.prototypes,
        "text": {} if scorer.text is None else {"prompts": scorer.text},
        "none": scorer.rule.state,
    }
    if for_windows is not scorer:
        parts |= {"windows/prototypes": for_windows.prototypes, "windows/none": for_windows.rule.state}
    tensors = {f"{part}/{name}": x for part, named in parts.items() for name, x in named.items()}
    return pack_tensors(tensors, {"checksum": MARK, "format": FORMAT, **asdict(description)})


def used_weights(head: Head) -> dict[str, Tensor]:
    """The weights that scores depend on. Without a run, `fused` gives its random layers no say."""
    unused = ("learned.", "classifier.") if type(head) is Fused and not head.in_run else ()
    return {name: x for name, x in head.state_dict().items() if not name.startswith(unused)}


def pack_tensors(tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> bytes:
    copies = {name: x.to("cpu", copy=True).contiguous() for name, x in tensors.items()}
    return safetensors.torch.save(copies, {_KEY: json.dumps(notes)})


def unpack(
    content: bytes, name: object, method: MethodChoice | None, machine: Machine
) -> tuple[Description, Scorer, Scorer]:
    """Read what `pack` made. `name` is for messages, and `method` is a head that the user named."""
    if _KEY.encode() not in content[: 2**10]:
        raise FsarError(
            f"{name} is not a classifier of fsar, or is damaged. Name a file that `fsar fit` wrote."
        )
    with _reading(name):
        header = content[8 : 8 + int.from_bytes(content[:8], "little")]
        notes = json.loads(json.loads(header)["__metadata__"][_KEY])
        if notes["format"] != FORMAT:
            raise FsarError(
                f"{name} has format {notes['format']}, and this fsar reads format {FORMAT}. Upgrade fsar."
            )
        if not is_unchanged(content):
            raise ValueError("it is incomplete, or fails its checksum")
        description = TypeAdapter(Description).validate_python(notes)
        tensors = safetensors.torch.load(content)
    definition = _definition(description, name, method)

    def part(prefix: str) -> Embedding:
        return {key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)}

    with _reading(name, "does not fit this version of fsar"), torch.random.fork_rng(devices=[]):
        settings = resolve(description.settings | {"method": definition})
        inputs = Inputs(
            shapes=description.shapes, layers=description.layers, train_classes=description.train_classes
        )
        head = settings.head_class(settings.head, inputs)
        head.load_state_dict(weights := part("head/"), strict=False)
        if differing := sorted(weights.keys() ^ used_weights(head).keys()):
            raise ValueError(f"only one of them has the weight {differing[0]}")
        scorer = Scorer(
            head=head.to(machine.device).eval(),
            machine=machine,
            classes=description.classes,
            prototypes={key: machine.send(x) for key, x in part("prototypes/").items()},
            text=machine.send(tensors["text/prompts"]) if "text/prompts" in tensors else None,
            rule=NoneRule(part("none/"), len(description.classes), description.none_rule),
        )
        if not part("windows/"):
            return description, scorer, scorer
        prototypes = {key: machine.send(x) for key, x in part("windows/prototypes/").items()}
        rule = NoneRule(part("windows/none/"), len(description.classes), description.none_rule)
        return description, scorer, replace(scorer, prototypes=prototypes, rule=rule)


def _definition(description: Description, name: object, method: MethodChoice | None) -> Method:
    """Only what the user named is imported. The file's own text is merely looked up among the known heads."""
    if method is None and description.method not in METHODS:
        raise FsarError(
            f"{name} was fitted with the head {description.method!r}, which is not built in, and fsar runs "
            "no code that you have not named. Add --method FILE.py:Class (in Python, method=...)."
        )
    found = find_method(description.method if method is None else method)
    if code_hash(found.head_class) != description.code or not (
        description.code or found.name == description.method
    ):
        raise UsageError(
            f"{name} was fitted with the head {description.method!r}, and the code of {found.name!r} is not "
            "the same. Name that head with --method, as it was then, or fit again."
        )
    return found


@contextmanager
def _reading(name: object, problem: str = "is damaged") -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, RuntimeError, SafetensorError, UsageError) as error:
        if out_of_memory(error):
            raise
        raise FsarError(
            f"{name} {problem} ({describe(error)}). Copy it again, or make it again with `fsar fit`."
        ) from error
