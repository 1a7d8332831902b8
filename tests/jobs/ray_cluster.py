"""A real Ray cluster that sends nothing beyond loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from tests.jobs.processes import FAULTY_SITE, kill_marked, mark, marked, wait_for

RAY = [sys.executable, "-m", "ray.scripts.scripts"]
CHECKOUT = Path(__file__).parents[2]
_PORTS = count(20_000 + os.getpid() % 100 * 100)
_OBJECT_STORE = 100 * 2**20
# `ray start --address` refuses to keep to loopback.
_FURTHER_NODE = """
import signal
from ray._private import node, parameter

node.Node(parameter.RayParams(
    gcs_address={head!r}, node_ip_address="127.0.0.1", num_cpus={cpus}, num_gpus=0, resources=dict(TPU=0),
    object_store_memory={memory}, dashboard_agent_listen_port=0,
))
print("Ray runtime started")
signal.pause()
"""


def free_port():
    """Return a port below the ephemeral range, so that it is still free when Ray binds it seconds later."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", port := next(_PORTS))):
            return port


class Cluster:
    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))  # short enough for Ray's sockets
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")  # or a head asks the metadata addresses
        self.address, self.dashboard = f"127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}"
        self.variables = {
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": FAULTY_SITE,
            "RAY_ADDRESS": self.address,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds every port to 127.0.0.1
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",  # or `ray start` reports that reporting is off
            "RAY_enable_worker_prestart": "0",
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "1000",
            "RAY_prestart_worker_first_driver": "0",
        }
        self._nodes = []

    def start_head(self, *flags, variables=None):
        head = self._start(
            *RAY,
            *("start", "--head", "--block", "--node-ip-address=127.0.0.1", "--disable-usage-stats"),
            f"--port={self.address.rpartition(':')[2]}",
            f"--dashboard-port={self.dashboard.rpartition(':')[2]}",
            f"--ray-client-server-port={free_port()}",
            f"--dashboard-agent-listen-port={free_port()}",
            *("--min-worker-port=0", "--max-worker-port=0", '--resources={"TPU": 0}'),
            f"--object-store-memory={_OBJECT_STORE}",
            f"--temp-dir={self.home}",
            *flags,
            variables=variables,
        )
        return head.started()

    def add_node(self, cpus, *, wrapper=()):
        code = _FURTHER_NODE.format(head=self.address, cpus=cpus, memory=_OBJECT_STORE)
        return self._start(*wrapper, sys.executable, "-c", code).started()

    def _start(self, *command, variables=None):
        log = self.home / f"node{len(self._nodes)}.log"
        environment = os.environ | self.variables | (variables or {}) | {"PYTHONUNBUFFERED": "1"}
        for name in ("RAY_ADDRESS", "CUDA_VISIBLE_DEVICES"):
            environment.pop(name, None)
        self._nodes.append(Node(command, environment, log))
        return self._nodes[-1]

    def close(self):
        for node in reversed(self._nodes):
            node.kill()
        shutil.rmtree(self.home)


class Node:
    def __init__(self, command, environment, log):
        self._mark, self._log = mark(), log
        with log.open("w") as file:
            self._process = subprocess.Popen(
                command,
                env=environment | self._mark,
                cwd=log.parent,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def started(self):
        wait_for(lambda: "Ray runtime started" in self._log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, self._log.read_text()
        return self

    def processes(self):
        return marked(self._mark)

    def kill(self):
        """As a power cut does: every process at once, without a word to the head."""
        kill_marked(self._mark)
        self._process.wait()
