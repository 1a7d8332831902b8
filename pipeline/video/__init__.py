"""Decode a video file or a folder of frames into the frames that are tracked and cached."""
