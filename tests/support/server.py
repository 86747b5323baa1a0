"""A publisher's server on the loopback address, which can be told to misbehave."""

import io
import threading
import zipfile
from collections import defaultdict
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server.site
        site.requests.append((self.path, self.headers["Range"]))
        mishap = site.mishaps[self.path].pop(0) if site.mishaps[self.path] else None
        site.agents.add(self.headers["User-Agent"])
        if mishap == "stall":
            return site.released.wait(60)
        if isinstance(mishap, tuple):
            self.send_response(mishap[0])
            self.send_header("Retry-After", mishap[1])
            return self.end_headers()
        if isinstance(mishap, int) or self.path not in site.files:
            return self.send_error(mishap or 404)
        body = b"<html>Sign in</html>" if mishap in ("html", "disguised") else site.files[self.path]
        tag = f'"{len(body)}"'
        resumed = (
            self.headers["Range"] and mishap != "no ranges" and self.headers["If-Range"] == tag
        )
        body = body[int(self.headers["Range"][6:-1]) :] if resumed else body
        self.send_response(206 if resumed else 200)
        self.send_header(
            "Content-Type", "text/html" if mishap == "html" else "application/octet-stream"
        )
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", tag)
        self.end_headers()
        return self.wfile.write(body[: len(body) // 2] if mishap == "drop" else body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(files, monkeypatch):
    """`files` holds the content of each path. Yields the site, with flags to fetch from it."""
    monkeypatch.setattr("benchmark.data.fetching.transfer.PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.site = SimpleNamespace(
            files=files,
            mishaps=defaultdict(list),
            requests=[],
            agents=set(),
            released=threading.Event(),
            flags={"data": "a/b/got", "mirror": f"http://127.0.0.1:{server.server_port}"},
        )
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.site
        finally:
            server.site.released.set()
            server.shutdown()


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()
