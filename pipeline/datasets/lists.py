"""Split lists: CLIP-FSAR's `test_few_shot.txt` and Perrett's `testlist03.txt`, read or downloaded."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fsar.errors import FsarError
from fsar.pipeline.datasets.names import normalise_name
from fsar.pipeline.datasets.text import read_text
from fsar.pipeline.datasets.walk import refuse_url, stem
from fsar.stores.listing import SPLITS

CLIP_FSAR = (
    "https://raw.githubusercontent.com/alibaba-mmai-research/CLIP-FSAR/"
    "30cf0a8cf5287a56a9f37bfceb28e82be776fc5d/configs/projects/CLIPFSAR"
)
CHECKSUMS = {
    "kinetics100": {
        "train": "92cac54f79940ab50bb296c48048260238ce82349ad87424994c9839c24a40c6",
        "val": "635b5e78f0031f1823379675cde8f1ffe7bedb1025a817df214a03b0c1674932",
        "test": "c43ada5179a8c402405849f1bab0df7cfa5d2e103fd943e5672f90ba188add53",
    },
    "ssv2_small": {
        "train": "724c01ee6595639d0829874e503936596de6564f7bf4293cf332b0f7891e0696",
        "val": "7b0162b14e42186122677eba5679b7b133017c46fbbfa8638682675aad9f4c0a",
        "test": "e8b4b69302bd85522fffdaebedd212557a8088e76df6dfcc76a82ac953fe739a",
    },
}


class ListEntry(NamedTuple):
    split: str
    label: str
    """A class's name, or its split and index as in `test18`."""
    stem: str
    file: Path
    number: int

    @property
    def id(self) -> str:
        return f"{self.label}/{self.stem}"


def find_lists(folder: Path, subfolders: Sequence[str] = ()) -> dict[str, Path]:
    """Find each split's list in the first of `subfolders` that has any, or else in `folder` itself."""
    refuse_url(folder, "--splits ")
    if not folder.is_dir():
        raise FsarError(f"--splits {folder} is not a folder. Name the folder that holds the split lists.")
    for place in [*(folder / name for name in subfolders), folder]:
        lists = {}
        for split in SPLITS:
            files = sorted([*place.glob(f"{split}_few_shot.txt"), *place.glob(f"{split}list*.txt")])
            if len(files) > 1:
                raise FsarError(
                    f"{place} holds several {split} lists ({', '.join(file.name for file in files)}). "
                    "Give --splits a folder with one list for each split."
                )
            if files:
                lists[split] = files[0]
        if lists:
            return lists
    return {}


def no_lists_error(folder: Path) -> FsarError:
    return FsarError(
        f"--splits {folder} holds no split lists for this data set. Name a folder with CLIP-FSAR's "
        "train_few_shot.txt, val_few_shot.txt and test_few_shot.txt, or Perrett's trainlist03.txt and so on."
    )


def download_lists(name: str) -> dict[str, Path]:
    """Download CLIP-FSAR's lists from its folder `name`. They are fetched once, and checked on every use."""
    import pooch  # slow to import, and rarely needed

    store = pooch.create(
        path=pooch.os_cache("fsar"),
        base_url=f"{CLIP_FSAR}/",
        registry={f"{name}/{split}_few_shot.txt": digest for split, digest in CHECKSUMS[name].items()},
    )
    try:
        return {split: Path(store.fetch(f"{name}/{split}_few_shot.txt")) for split in SPLITS}
    except (OSError, ValueError) as error:
        reason = "their checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise FsarError(
            f"The split lists could not be downloaded ({reason}). Fetch train_few_shot.txt, val_few_shot.txt "
            f"and test_few_shot.txt from {CLIP_FSAR}/{name}/ into a folder, and name it with --splits DIR."
        ) from error


def read_lists(lists: Mapping[str, Path], present: Collection[str] = ()) -> Iterator[ListEntry]:
    """Parse lines such as `test0//videos/CLASS/STEM.avi`, `test18/STEM` and `CLASS/STEM`.

    UCF101 and mmaction2 add a class index, or a frame count and a class index. A clip's own name may end in a
    number too, so each list is read in the way that finds most of the clips `present`, given as CLASS/STEM.
    """
    for split, file in lists.items():
        texts = read_text(file).splitlines()
        readings = [list(_lines(split, file, texts, numbers)) for numbers in ((0, 1, 2) if present else (2,))]
        yield from max(readings, key=lambda lines: sum(id in present for id in {line.id for line in lines}))


def _lines(split: str, file: Path, texts: Sequence[str], numbers: int) -> Iterator[ListEntry]:
    """Parse each line after removing up to `numbers` integers from its end."""
    for number, text in enumerate(texts, 1):
        name = normalise_name(text.strip())
        for _ in range(numbers):
            if len(cells := name.rsplit(maxsplit=1)) == 2 and cells[1].isdigit():
                name = cells[0]
        parts = re.split(r"[/\\]+", name)
        if len(parts) > 1:
            yield ListEntry(split, parts[-2], stem(parts[-1]), file, number)
        elif parts[0]:
            raise FsarError(f"{file}, line {number}: {text[:80]!r} is not of the form CLASS/VIDEO. Fix it.")
