"""Generated clips whose classes differ only in motion."""

from fsar.jobs.motion_clips.drawing import draw_motion_clips

__all__ = ["draw_motion_clips"]
