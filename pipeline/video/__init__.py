"""From a video file or a folder of frames to the frames that are tracked and cached."""
