"""Trees of empty files: listing never opens a video."""

from collections import Counter


def touch(root, *names):
    for folder in {(root / name).parent for name in names}:
        folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (root / name).write_bytes(b"")
    return root


def counts(listing):
    """Classes and videos in train, val and test."""
    videos = Counter(video.split for video in listing.videos)
    classes = Counter(split for _, split in {(video.label, video.split) for video in listing.videos})
    return [(classes[split], videos[split]) for split in ("train", "val", "test")]
