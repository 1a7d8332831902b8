"""A user's file with an encoder and a tracker."""

OWN_CODE = """
import numpy as np

import fsar


class Colours(fsar.Encoder):
    kind = "colours"

    def shapes(self):
        return {"mean": (self.settings.frames, 3)}

    def prepare(self, frames):
        return frames.float().mean((2, 3)) / 255

    def encode(self, videos):
        return {"mean": videos}


class Still(fsar.Tracker):
    def track(self, videos, queries):
        return [
            fsar.Tracks(np.tile(own[:, 1:], (len(video), 1, 1)), np.ones((len(video), len(own)), bool))
            for video, own in zip(videos, queries)
        ]
"""
