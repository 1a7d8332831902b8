"""A real S3 server on loopback, and an environment in which no client looks anywhere else."""

import logging
import os
import threading
from contextlib import contextmanager

import pytest


class Server:
    """moto's S3. It notes each request, and `intercept(environ, start_response, serve)` may answer one."""

    def __init__(self):
        from moto.server import create_backend_app

        self._app, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        self.requests = []
        self.intercept = None

    def __call__(self, environ, start_response):
        self.requests.append((environ["REQUEST_METHOD"], environ["PATH_INFO"], environ.get("HTTP_RANGE")))
        if self.intercept:
            return self.intercept(environ, start_response, self._serve)
        return self._serve(environ, start_response)

    def _serve(self, environ, start_response):
        with self._one_at_a_time:  # S3's conditional puts are atomic, and moto's are not
            return list(self._app(environ, start_response))

    def shard_reads(self):
        return [request for request in self.requests if request[0] == "GET" and "/c." in request[1]]


@contextmanager
def s3_server(folder):
    """Start one for each process at most, since fsar keeps its client, and before any client is made."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": folder / "none",
            "AWS_SHARED_CREDENTIALS_FILE": folder / "none",
            "BOTO_CONFIG": folder / "none",
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, str(value))
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = Server()
        http = make_server("127.0.0.1", 0, server, threaded=True)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{http.server_port}")
        thread = threading.Thread(target=http.serve_forever, daemon=True)
        thread.start()
        try:
            yield server
        finally:
            http.shutdown()
            thread.join()
