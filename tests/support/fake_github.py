"""GitHub and Slack on loopback, as their published descriptions have them. Neither was compared live.

with FakeGitHub() as github, github.serving(world):
    github.host(world.repo)  # now its origin is github's octo/widgets

A request or an answer that GitHub's description does not allow fails the test when the block ends.
"""

import base64
import contextlib
import hashlib
import json
import os
import re
import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import http_servers
import pytest
from github_api import ROUTES, too_long
from github_description import Operation
from harness import git
from hosted_repository import REPOSITORY, HostedRepository

from loopwright.adapters.stack.launcher import Stack
from loopwright.settings import Settings

TOKEN = "dummy-for-the-fake-hub"

_PAGED = ("jobs", "check_runs", "workflow_runs", "statuses")


class Loopback:
    """A server whose `answer(method, path, query, headers, data)` gives a status, a body and headers."""

    def __enter__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                url, data = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
                status, body, headers = owner.answer(self.command, url.path, url.query, self.headers, data)
                if not isinstance(body, bytes):
                    body, headers = json.dumps(body).encode(), {"Content-Type": "application/json"} | headers
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    self.wfile.write(body)

            do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = serve

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        http_servers.start(self._server)
        return self

    def __exit__(self, *_):
        http_servers.stop(self._server)


class FakeSlack(Loopback):
    """An incoming webhook. apprise's slack:// has a fixed host, so only `target` works from a worker."""

    def __init__(self):
        self.messages, self.failures = [], 0

    @property
    def target(self):
        return f"{self.url.replace('http', 'json')}/services/T0/B0/hook?:message=text"

    def answer(self, method, path, query, headers, data):
        if self.failures:
            self.failures -= 1
            return 500, b"rollup_error", {}
        message = json.loads(data)
        if not any(message.get(field) for field in ("text", "blocks", "attachments")):
            return 400, b"no_text", {}
        self.messages.append(message)
        return 200, b"ok", {}


class _Storage(Loopback):
    """Where a job's log redirects to."""

    def __init__(self, hub):
        self.hub, self.logins = hub, []

    def answer(self, method, path, query, headers, data):
        self.logins.append(headers.get("authorization"))
        return 200, self.hub.logs[int(path[1:])].encode(), {}


class FakeGitHub(Loopback, HostedRepository):
    """Serves one repository: the REST API, and git over HTTP."""

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self._root = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self.storage = self._stack.enter_context(_Storage(self))
        self.violations, self._operations = [], [Operation(name) for name in ROUTES]
        self.reset()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._stack.close()
        self._require_no_violation()

    def _require_no_violation(self):
        found, self.violations = self.violations, []
        assert not found, "GitHub's description does not allow this:\n" + "\n".join(found)

    def reset(self):
        self._require_no_violation()
        super().reset()
        self.requests, self.not_modified, self.trial_merges = [], 0, {}
        self.page_size, self.public = 100, False
        self.faults = []  # answers to give the next API requests, in place of the real ones
        self.refused = {}  # the status for every path that matches a pattern, as for a missing permission
        self.sends_etags = True
        self.refused = {}  # the status for every path that matches a pattern, as for a missing permission
        self.sends_etags = True
        self.after_writing = lambda: None  # may return an answer to give, though the write has happened

    @property
    def environ(self):
        return {"GITHUB_TOKEN": TOKEN, "GH_TOKEN": "", "LOOPWRIGHT_GITHUB_API": self.url}

    @contextlib.contextmanager
    def serving(self, world):
        """Replace the world's worker by one that has the token and this server's URL."""
        before, environ = (world.stack, world.environ), world.environ | self.environ
        settings = Settings(home=world.home, cache=os.environ["LOOPWRIGHT_CACHE"])
        settings.sandbox = environ["LOOPWRIGHT_SANDBOX"]
        world.stack, world.environ = Stack(settings, os.environ | environ), environ
        world.stack.up(restart=True)
        try:
            with pytest.MonkeyPatch.context() as patch:
                for name in self.environ:
                    patch.setenv(name, environ[name])
                yield self
        finally:
            world.stack, world.environ = before
            world.stack.up(restart=True)

    def host(self, repo, over_http=True):
        """Forget everything, and become the origin of this repository. Only HTTP asks for the token."""
        self.reset()
        self.bare = Path(tempfile.mkdtemp(dir=self._root), f"{REPOSITORY}.git")
        git(repo, "clone", "-q", "--bare", ".", str(self.bare))
        git(repo, "remote", "add", "origin", str(self.bare))
        git(repo, "fetch", "-q", "origin")
        if over_http:
            git(repo, "remote", "set-url", "--push", "origin", f"{self.url}/{REPOSITORY}.git")

    def answer(self, method, path, query, headers, data):
        if path.startswith(f"/{REPOSITORY}.git/"):
            return self._git(method, path, query, headers, data)
        self.requests.append((method, path))
        query, sent = dict(parse_qsl(query, keep_blank_values=True)), json.loads(data) if data else None
        operation, in_path = self._operation(method, path)
        faults = operation.request_faults(in_path, query, sent) if operation else [f"No {method} {path}"]
        if faults:
            self.violations += faults
            return 400, {"message": "; ".join(faults)}, {}
        if self.faults:
            return self.faults.pop(0)
        if status := next((it for pattern, it in self.refused.items() if re.search(pattern, path)), None):
            return status, {"message": "Not Found" if status == 404 else "Resource not accessible"}, {}
        if status := next((it for pattern, it in self.refused.items() if re.search(pattern, path)), None):
            return status, {"message": "Not Found" if status == 404 else "Resource not accessible"}, {}
        with self._lock:
            status, body = self._refusal(method, in_path, headers) or self._call(
                operation, in_path, sent or query
            )
            body, more = (b"", {"Location": body}) if status == 302 else self._page(path, query, body)
            body = operation.completed(status, body)
        self.violations += operation.answer_faults(status, body)
        if method != "GET":
            return (status < 400 and self.after_writing()) or (status, body, more)
        if status == 200 and self.sends_etags:
            more["ETag"] = f'W/"{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"'
            if headers.get("if-none-match") == more["ETag"]:
                self.not_modified += 1
                return 304, b"", {"ETag": more["ETag"]}
        return status, body, more

    def _operation(self, method, path):
        for operation in self._operations:
            if operation.method == method and (match := re.fullmatch(operation.pattern, path)):
                return operation, {name: unquote(text) for name, text in match.groupdict().items()}
        return None, {}

    def _refusal(self, method, in_path, headers):
        login = headers.get("authorization")
        if login not in (None, f"token {TOKEN}", f"Bearer {TOKEN}"):
            return 401, {"message": "Bad credentials"}
        if login is None and (method != "GET" or not in_path):
            return 401, {"message": "Requires authentication"}
        elsewhere = in_path and f"{in_path['owner']}/{in_path['repo']}".lower() != REPOSITORY
        return (404, {"message": "Not Found"}) if elsewhere or not (login or self.public) else None

    def _call(self, operation, in_path, fields):
        names = [name for name in in_path if name not in ("owner", "repo")]
        given = [int(in_path[it]) if it.endswith(("_id", "_number")) else in_path[it] for it in names]
        try:
            return too_long(fields) or ROUTES[operation.name](self, fields, *given)
        except LookupError:
            return 404, {"message": "Not Found"}

    def _page(self, path, query, body):
        field = next((name for name in _PAGED if name in body), None)
        items = body[field] if field else body
        if not isinstance(items, list):
            return body, {}
        size, page = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        link = {"Link": f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'}
        part = items[(page - 1) * size : page * size]
        body = body | {"total_count": len(items), field: part} if field else part
        return body, link if page * size < len(items) else {}

    def _git(self, method, path, query, headers, data):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if headers.get("authorization") != f"Basic {login}":
            return 401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'}
        self._follow_branches()
        variables = {
            "REQUEST_METHOD": method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REMOTE_USER": "octo",
        }
        variables |= {"GIT_PROJECT_ROOT": str(self.bare.parent.parent), "GIT_HTTP_EXPORT_ALL": "1"}
        variables |= {"CONTENT_TYPE": headers.get("content-type", ""), "PATH": os.environ["PATH"]}
        said = subprocess.run(["git", "http-backend"], input=data, env=variables, capture_output=True).stdout
        head, _, body = said.partition(b"\r\n\r\n")
        fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(fields.pop("Status", "200")[:3]), body, fields
