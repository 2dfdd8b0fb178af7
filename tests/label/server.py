"""A real MONAI Label server on loopback, and a client for it."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import nibabel as nib
import requests
from requests_toolbelt import MultipartDecoder


class Client:
    def __init__(self, port, folder):
        self.url, self.folder, self.session = f"http://127.0.0.1:{port}", folder, requests.Session()
        self.session.trust_env = False
        self.session.headers["Connection"] = "close"  # after an error the server drops a kept one, at its own time

    def request(self, verb, path, **options):
        reply = self.session.request(verb, self.url + path, timeout=600, **options)
        assert reply.ok, (reply.text, (self.folder / "server.log").read_text()[-4000:])
        return reply

    def get(self, path, **params):
        return self.request("GET", path, params=params).json()

    def post(self, path, **content):
        return self.request("POST", path, json=content).json()

    def infer(self, model, image, **params):
        """The label map as a NIfTI image, and the JSON result."""
        reply = self.request("POST", f"/infer/{model}", params={"image": image}, data={"params": json.dumps(params)})
        result, label = MultipartDecoder.from_response(reply).parts
        path = self.folder / f"reply{time.monotonic_ns()}.nii{'.gz' * label.content.startswith(bytes([31, 139]))}"
        path.write_bytes(label.content)
        return nib.load(path), json.loads(result.content)

    def submit(self, image, path, **params):
        files = {"label": (path.name, path.read_bytes())}
        options = {"params": {"image": image}, "data": {"params": json.dumps(params)}, "files": files}
        return self.request("PUT", "/datastore/label", **options).json()

    def train(self, model, **params):
        self.post(f"/train/{model}", **params)
        for _ in range(600):
            if (task := self.get("/train/"))["status"] not in ("SUBMITTED", "RUNNING"):
                return task
            time.sleep(1)
        raise TimeoutError(task)


@contextlib.contextmanager
def serving(folder, *arguments):
    """Run ``python -m`` with the arguments and a free ``--port``."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    client, log = Client(port, folder), folder / "server.log"
    with log.open("w") as output:
        command = [sys.executable, "-m", *map(str, arguments), "--port", str(port)]
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, start_new_session=True)
    client.pid = process.pid
    try:
        for _ in range(600):
            assert process.poll() is None, log.read_text()[-4000:]
            with contextlib.suppress(requests.ConnectionError):
                client.get("/info/")
                break
            time.sleep(0.5)
        yield client
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def stock_app(folder, studies, *models):
    """The app ``monaibundle``, with the bundles that lie in ``folder/apps/monaibundle/model``."""
    download = ["apps", "--download", "--name", "monaibundle", "--output", "stock"]
    subprocess.run([sys.executable, "-m", "monailabel.main", *download], cwd=folder, check=True, capture_output=True)
    (folder / "stock/monaibundle/main.py").replace(folder / "apps/monaibundle/main.py")
    options = {"models": ",".join(models), "zoo_source": "local", "sam2": "false", "skip_trainers": "true"}
    conf = [word for pair in options.items() for word in ("--conf", *pair)]
    places = ["--app", "apps/monaibundle", "--studies", studies, "--host", "127.0.0.1"]
    with serving(folder, "monailabel.main", "start_server", *places, *conf) as client:
        yield client
