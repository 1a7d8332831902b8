"""Failures that a user can act on. The command line prints them without a traceback."""


class FsarError(Exception):
    """Something went wrong; the message names what, and says what to do. Exit status 1."""


class UsageError(FsarError):
    """A setting, or a combination of settings, is invalid. Exit status 2."""


class VideoError(FsarError):
    """One video cannot be used. The others still can."""


class TransientVideoError(VideoError):
    """The cause may be temporary, such as too little memory. The frames read before it are valid."""


class CacheError(FsarError):
    """A cache is missing, unfinished, damaged, or holds other features than those asked for."""
