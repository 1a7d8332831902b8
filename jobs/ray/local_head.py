"""Start a private Ray on this machine, which uses only loopback and leaves no files behind.

The head node runs under a child process (this module). That process stops the head and removes its files when
the pipe from its parent closes, which also happens when the parent is killed.

Ray reads its address and authentication settings once, and has no public call to read them again. That is why
this module uses private parts of Ray, and why setup.cfg caps Ray's version.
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

# Features go straight to the cache, so the object store holds only tasks and commits.
_OBJECT_STORE_BYTES = 200 * 2**20


@contextmanager
def private_ray() -> Iterator[str]:
    """Start a head node and yield its address. In the block, this process uses its token and loopback."""
    variables = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # Otherwise some heads send a report that reporting is off.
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
                start_new_session=True,  # so that the terminal's Ctrl-C does not reach it
            ) as head,
        ):
            _read_authentication_again()
            assert head.stdout is not None
            started, _, answer = head.stdout.readline().strip().partition(" ")
            if started != "at":
                raise FsarError(
                    f"Ray did not start on this machine ({answer or 'it was killed'}). Fix that, or pass "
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
            pass  # The parent exited while Ray was starting.
        finally:
            ray.shutdown(wait_for_processes=True)


if __name__ == "__main__":
    _serve()
