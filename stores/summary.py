"""What a cache holds, from its index alone."""

from typing import Any

from fsar.stores.cache import Cache
from fsar.stores.listing import SPLITS
from fsar.stores.schema import FORMAT, row_bytes


def summarise(cache: Cache, *, with_rows: bool = False) -> dict[str, Any]:
    """A video counts where the default appearance, motion and clip layers all hold it."""
    manifest = cache.manifest
    main: list[str] = [name for name in ("appearance", "motion", "clip") if name in cache.layers] or list(
        cache.layers
    )
    usable = cache.rows(None, main).tolist() if main else []
    by_split = {split: [row for row in usable if manifest.rows[row].split == split] for split in SPLITS}
    summary: dict[str, Any] = {
        "format": FORMAT,
        "dataset": cache.dataset,
        "videos": len(usable),
        "complete": cache.complete,
        "bytes": sum(len(layer.written) * row_bytes(layer.arrays) for layer in cache.layers.values()),
        "splits": {
            split: {
                "classes": len(set(cache.labels[rows].tolist())),
                "videos": len(rows),
                "coverage": cache.coverage(split, len(rows)),
            }
            for split, rows in by_split.items()
            if rows
        },
        "failed": [{"id": video, "reason": reason} for video, reason in cache.failed.items()],
        "layers": {name: layer.settings for name, layer in cache.layers.items()},
        "pending": {
            name: left for name, layer in cache.layers.items() if (left := len(manifest.pending(layer)))
        },
        "unknown_layers": list(manifest.unknown),
        "redoing": list(manifest.staged),
    }
    if with_rows:
        rows = ((index, manifest.rows[index]) for index in usable)
        summary["rows"] = [
            {
                "id": row.id,
                "row": index,
                "label": cache.classes[row.label],
                "class_id": row.label,
                "split": row.split,
            }
            for index, row in rows
        ]
    return summary
