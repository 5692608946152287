"""A model hub on loopback, with one model."""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NAME = "weft/tiny"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


class MockHub(ThreadingHTTPServer):
    def __init__(self, folder: Path, cache: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.env = {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": cache}
        # Downloads wait while this is clear.
        self.open = threading.Event()
        self.open.set()

        self.requests: list[tuple[str, str | None]] = []  # Each one's path and authorization.
        self.publish(folder)

    def publish(self, folder: Path) -> None:
        commit = json.dumps({"sha": COMMIT}).encode()
        self.pages = {f"/api/models/{NAME}/revision/main": commit}
        listings: dict[str, list[dict[str, object]]] = {}
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            entry: dict[str, object] = {"type": "directory", "path": str(name)}
            if path.is_file():
                content = self.pages[f"/{NAME}/resolve/{COMMIT}/{name}"] = path.read_bytes()
                lfs = {"oid": hashlib.sha256(content).hexdigest()}
                entry |= {"type": "file", "size": len(content), "lfs": lfs}
            listings.setdefault(str(COMMIT / name.parent), []).append(entry)
        for place, listing in listings.items():
            self.pages[f"/api/models/{NAME}/tree/{place}"] = json.dumps(listing).encode()


class Handler(BaseHTTPRequestHandler):
    server: MockHub

    def do_GET(self) -> None:
        self.server.requests.append((self.path, self.headers["Authorization"]))
        if "/resolve/" in self.path:
            self.server.open.wait()
        page = self.server.pages.get(self.path)
        with suppress(ConnectionError):
            self.send_response(404 if page is None else 200)
            self.send_header("Content-Length", str(len(page or b"")))
            self.end_headers()
            self.wfile.write(page or b"")

    def log_message(self, *_: object) -> None:
        pass
