"""Everything that a cache holds, by names rather than row numbers, and commands run on it."""

from dataclasses import asdict

from click.testing import CliRunner

from fsar.cli import main
from fsar.stores.cache import open_cache


def contents(path):
    """Equal for two caches that hold the same, whatever the order of their rows and classes."""
    cache = open_cache(path, keep_copy=False)
    manifest, ids = cache.manifest, cache.ids
    found = {"dataset": cache.dataset, "official": manifest.official, "complete": cache.complete}
    found["prompts"] = {each.name: each.prompt for each in manifest.classes}
    found |= {("row", row.id): asdict(row) | {"label": cache.classes[row.label]} for row in manifest.rows}
    for name, layer in cache.layers.items():
        found[name] = layer.settings, layer.arrays, {ids[row]: why for row, why in layer.failed.items()}
        rows = sorted(layer.written)
        for array in layer.arrays:
            values = cache.stored(name, array, rows)
            found |= {(name, array, ids[row]): v.tobytes() for row, v in zip(rows, values, strict=True)}
        for constant in layer.constants:
            value = cache.constant(name, constant)
            parts = zip(cache.classes, value, strict=True) if constant == "text" else [("", value)]
            found |= {(name, constant, label): part.tobytes() for label, part in parts}
    return found


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 0x10
    file.write_bytes(data)


def fsar(*arguments, status=0):
    """Run a command in this process. A traceback fails the test."""
    result = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result
