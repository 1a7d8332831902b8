"""A Ray of our own on this machine, which talks to nothing else and leaves nothing behind.

Its head runs under a child process (this module), which stops it and removes its files when our pipe closes,
so also when we are killed.
"""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

from fsar.errors import FsarError

_OBJECT_STORE_BYTES = 200 * 2**20  # features go straight to the cache, and only tasks and commits pass here


@contextmanager
def private_ray() -> Iterator[str]:
    """Start a head and give its address. Meanwhile this process holds its token and keeps to loopback."""
    variables = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # some heads report that reporting is off
        # Despite its name, this is what binds every port to 127.0.0.1 on Linux too.
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
    }
    try:
        with (
            patch.dict(os.environ, variables),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # read when Ray was imported
            subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            ) as head,
        ):
            _read_authentication_again()
            assert head.stdout is not None
            started, _, answer = head.stdout.readline().strip().partition(" ")
            if started != "at":
                raise FsarError(
                    f"Ray did not start on this machine ({answer or 'it was killed'}). Mend that, or pass "
                    "--no-ray to work in one process."
                )
            yield answer
    finally:
        _read_authentication_again()


def _read_authentication_again() -> None:
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()


def _serve() -> None:
    parent = os.dup(1)
    os.dup2(2, 1)
    # Not under TMPDIR, which is often too long for the paths of Ray's sockets.
    with tempfile.TemporaryDirectory(prefix="fsar-", dir=os.environ.get("RAY_TMPDIR", "/tmp")) as folder:
        # Without this file in its HOME, a head asks the cloud's metadata addresses where it runs.
        os.environ["HOME"] = folder
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}\n")
        try:
            context = ray.init(
                address="local",
                resources={"TPU": 0},  # describing a TPU asks a metadata address too
                include_dashboard=False,
                object_store_memory=_OBJECT_STORE_BYTES,
                log_to_driver=False,
                logging_level="error",
                _temp_dir=folder,
            )
            answer = f"at {context.address_info['gcs_address']}"
        except Exception as error:  # noqa: BLE001  (Ray raises plain Exceptions here)
            answer = f"failed {' '.join(str(error).split())}"
        try:
            os.write(parent, f"{answer}\n".encode())
            sys.stdin.read()
        except BrokenPipeError:
            pass  # the parent gave up while we started
        finally:
            ray.shutdown(wait_for_processes=True)


if __name__ == "__main__":
    _serve()
