"""Chat endpoints on loopback: a stub that plays a script, and llama.cpp's real server."""

import json
import math
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

LLAMA_SERVER = os.environ.get("EDGEPATCH_LLAMA_SERVER") or shutil.which("llama-server")

needs_llama_server = pytest.mark.skipif(
    LLAMA_SERVER is None and not os.environ.get("EDGEPATCH_REQUIRE_SHARED"),
    reason="needs llama.cpp's llama-server on PATH or in EDGEPATCH_LLAMA_SERVER",
)


def completion(text="Yes", top=None, finish="stop"):
    listed = [{"token": token, "logprob": math.log(chance)} for token, chance in (top or {}).items()]
    logprobs = {"content": [{**listed[0], "top_logprobs": listed}]} if listed else None
    choice = {"message": {"content": text}, "finish_reason": finish, "logprobs": logprobs}
    return {"body": {"model": "stub-1", "choices": [choice]}}


def failure(status, message="", **headers):
    return {"status": status, "body": {"error": {"message": message}}, "headers": headers}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stub = self.server
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        stub.requests.append({**request, "path": self.path, "key": self.headers["Authorization"]})
        step = stub.script[min(len(stub.requests), len(stub.script)) - 1]
        step = step(request) if callable(step) else step
        body = json.dumps(step["body"]).encode()
        with suppress(OSError):
            self.send_response(step.get("status", 200))
            for name, value in {"Content_Length": len(body), **step.get("headers", {})}.items():
                if value is not None:
                    self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            for byte in body[: step.get("cut")]:
                self.wfile.write(bytes([byte]))
                threading.Event().wait(step.get("seconds_per_byte", 0))

    def log_message(self, *_):
        pass


@contextmanager
def stub_server(*script):
    """Answers with each step in turn, and with the last from then on. A step may be a function."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as stub:
        stub.script, stub.requests, stub.url = script, [], f"http://127.0.0.1:{stub.server_port}/v1"
        threading.Thread(target=stub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield stub
        finally:
            stub.shutdown()


@contextmanager
def llama_server(build, log_file, key):
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        port = reserved.getsockname()[1]
    files = ["--model", build / "model.gguf", "--mmproj", build / "mmproj.gguf"]
    options = ["--host", "127.0.0.1", "--port", str(port), "--api-key", key, "--offline", "--no-warmup"]
    limits = ["--threads", "1", "--ctx-size", "2048", "--parallel", "1"]
    with log_file.open("w") as log:
        server = subprocess.Popen([LLAMA_SERVER, *files, *options, *limits], stdout=log, stderr=log)
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + 120
        while True:
            with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
                break
            assert server.poll() is None, log_file.read_text()[-2000:]
            assert time.monotonic() < deadline, "llama-server did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
