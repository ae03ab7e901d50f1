"""GitHub and Slack on loopback, as their published descriptions have them. Neither was compared live.

with FakeGitHub() as github, github.serving(world):
    github.host(world.repo)  # now its origin is github's octo/widgets
"""

import base64
import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import pytest
from harness import git
from jsonschema import Draft202012Validator

from loopwright.adapters.stack.launcher import Stack
from loopwright.settings import Settings

REPOSITORY = "octo/widgets"
TOKEN = "dummy-for-the-fake-hub"
_BY_THE_TOKEN = {"user": {"login": "publisher", "type": "User"}, "author_association": "NONE"}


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
        threading.Thread(target=self._server.serve_forever, args=(0.02,)).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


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

    def __init__(self):
        self.logs, self.logins = {}, []

    def answer(self, method, path, query, headers, data):
        self.logins.append(headers.get("authorization"))
        return 200, self.logs[path[1:]].encode(), {}


class FakeGitHub(Loopback):
    """One repository: its pull requests, issues, comments and jobs, and git over HTTP."""

    def __enter__(self):
        self._stack = contextlib.ExitStack()
        self._root = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self.storage = self._stack.enter_context(_Storage())
        self.reset()
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        self._stack.close()

    def reset(self):
        self.pulls, self.issues, self.comments, self.jobs, self.requests = [], [], [], {}, []
        self.page_size, self.bare = 100, None
        self.roles = {}  # by login; anyone else can read, as in a public repository
        self.faults = []  # answers to give the next API requests, in place of the real ones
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

    def branches(self):
        lines = git(self.bare, "for-each-ref", "--format=%(refname:short) %(objectname)").splitlines()
        return dict(line.split() for line in lines)

    def add_issue(self, title="An issue", body=None):
        return self._add(self.issues, "issues", title=title, body=body, **_BY_THE_TOKEN)

    def add_job(self, run, name, conclusion, log=None):
        job = {"id": sum(map(len, self.jobs.values())) + 1, "name": name, "conclusion": conclusion}
        self.jobs.setdefault(run, []).append(job | {"run_id": run, "status": "completed"})
        self.storage.logs[str(job["id"])] = log

    def answer(self, method, path, query, headers, data):
        if path.startswith(f"/{REPOSITORY}.git/"):
            return self._git(method, path, query, headers, data)
        self.requests.append((method, path))
        if self.faults:
            return self.faults.pop(0)
        if headers.get("authorization") not in (f"token {TOKEN}", f"Bearer {TOKEN}"):
            return _error(401, "Bad credentials")
        if path == "/user":
            return 200, _BY_THE_TOKEN["user"], {}
        fields = json.loads(data) if method != "GET" else dict(parse_qsl(query))
        for verb, pattern, schema, handler in _ROUTES:
            if verb == method and (match := re.fullmatch(f"/repos/{REPOSITORY}{pattern}", path)):
                if schema and (fault := _invalid(schema, fields)):
                    return _error(422, "Validation Failed", fault)
                answer = handler(self, fields, *(int(it) if it.isdigit() else it for it in match.groups()))
                return (schema and self.after_writing()) or answer
        return _error(404, "Not Found")

    def _add(self, kept, word, **fields):
        number = len(self.pulls) + len(self.issues) + 1
        link = f"https://github.example/{REPOSITORY}/{word}/{number}"
        kept.append({"id": 1000 + number, "number": number, "state": "open", "html_url": link, **fields})
        return kept[-1]

    def _page(self, items, query, field=None):
        size, page = min(int(query.get("per_page", 30)), self.page_size), int(query.get("page", 1))
        link = {"Link": f'<{self.url}/next?{urlencode(query | {"page": page + 1})}>; rel="next"'}
        part = items[(page - 1) * size : page * size]
        body = {"total_count": len(items), field: part} if field else part
        return 200, body, link if page * size < len(items) else {}

    def _repository(self, _):
        return 200, {"full_name": REPOSITORY, "default_branch": "main"}, {}

    def _permission(self, _, login):
        if login.endswith("%5Bbot%5D"):
            return _error(404, f"{unquote(login)} is not a user")
        role = self.roles.get(login, "read")
        permission = {"maintain": "write", "triage": "read"}.get(role, role)
        return 200, {"permission": permission, "role_name": role, "user": {"login": login}}, {}

    def _list_pulls(self, query):
        pulls = [
            each
            for each in _in_state(self.pulls, query)
            if query.get("head") in (None, each["head"]["label"])
        ]
        return self._page(pulls, query)

    def _create_pull(self, fields):
        head, base = fields["head"], fields["base"]
        if missing := [name for name in ("head", "base") if fields[name] not in self.branches()]:
            return _error(422, "Validation Failed", f"{missing[0]} is invalid")
        if any((p["head"]["ref"], p["base"]["ref"]) == (head, base) for p in _in_state(self.pulls, {})):
            return _error(422, "Validation Failed", f"A pull request already exists for octo:{head}.")
        refs = {"head": {"ref": head, "label": f"octo:{head}"}, "base": {"ref": base}}
        return 201, self._add(self.pulls, "pull", **fields | refs), {}

    def _update_pull(self, fields, number):
        return _update(self.pulls, "number", number, fields)

    def _list_issues(self, query):
        both = [*self.issues, *(pull | {"pull_request": {}} for pull in self.pulls)]
        return self._page(_in_state(both, query), query)

    def _create_issue(self, fields):
        return 201, self.add_issue(**fields), {}

    def _list_comments(self, query, number):
        if not 0 < number <= len(self.pulls) + len(self.issues):
            return _error(404, "Not Found")
        return self._page([each for each in self.comments if each["issue_url"].endswith(f"/{number}")], query)

    def _create_comment(self, fields, number):
        issue, count = f"{REPOSITORY}/issues/{number}", len(self.comments) + 1
        links = {
            "issue_url": f"{self.url}/repos/{issue}",
            "html_url": f"https://github.example/{issue}#{count}",
        }
        self.comments.append({"id": count, **links, **fields, **_BY_THE_TOKEN})
        return 201, self.comments[-1], {}

    def _update_comment(self, fields, comment):
        return _update(self.comments, "id", comment, fields)

    def _list_jobs(self, query, run):
        return self._page(self.jobs[run], query, "jobs") if run in self.jobs else _error(404, "Not Found")

    def _log(self, _, job):
        if self.storage.logs.get(str(job)) is None:
            return _error(410, "Gone")
        return 302, b"", {"Location": f"{self.storage.url}/{job}"}

    def _git(self, method, path, query, headers, data):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if headers.get("authorization") != f"Basic {login}":
            return 401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'}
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


# These fields are those of GitHub's OpenAPI description, version 2026-03-10.
PULL_REQUEST_FIELDS = {
    *("url", "id", "node_id", "html_url", "diff_url", "patch_url", "issue_url", "commits_url", "number"),
    *("review_comments_url", "review_comment_url", "comments_url", "statuses_url", "state", "locked"),
    *("title", "user", "body", "labels", "milestone", "active_lock_reason", "created_at", "updated_at"),
    *("closed_at", "merged_at", "assignees", "requested_reviewers", "requested_teams", "head", "base"),
    *("_links", "author_association", "auto_merge", "stack", "draft"),
}


def _body(*required, **fields):
    """The JSON Schema of a request. Fields that loopwright has no use for are left out, and so refused."""
    return {"properties": fields, "required": list(required), "additionalProperties": False}


_TEXT = {"type": "string", "maxLength": 65_536}
_TITLE = {"type": "string", "maxLength": 256}
_NEW_PULL = _body("head", "base", head=_TEXT, base=_TEXT, title=_TITLE, body=_TEXT, draft={"type": "boolean"})
_COMMENT = _body("body", body=_TEXT)
_ROUTES = [
    ("GET", "", None, FakeGitHub._repository),
    ("GET", "/collaborators/([^/]+)/permission", None, FakeGitHub._permission),
    ("GET", "/pulls", None, FakeGitHub._list_pulls),
    ("POST", "/pulls", _NEW_PULL, FakeGitHub._create_pull),
    ("PATCH", r"/pulls/(\d+)", _body(title=_TITLE, body=_TEXT), FakeGitHub._update_pull),
    ("GET", "/issues", None, FakeGitHub._list_issues),
    ("POST", "/issues", _body("title", title=_TITLE, body=_TEXT), FakeGitHub._create_issue),
    ("GET", r"/issues/(\d+)/comments", None, FakeGitHub._list_comments),
    ("POST", r"/issues/(\d+)/comments", _COMMENT, FakeGitHub._create_comment),
    ("PATCH", r"/issues/comments/(\d+)", _COMMENT, FakeGitHub._update_comment),
    ("GET", r"/actions/runs/(\d+)/jobs", None, FakeGitHub._list_jobs),
    ("GET", r"/actions/jobs/(\d+)/logs", None, FakeGitHub._log),
]


def _invalid(schema, fields):
    return "; ".join(error.message[-200:] for error in Draft202012Validator(schema).iter_errors(fields))


def _in_state(items, query):
    return [each for each in reversed(items) if query.get("state", "open") in ("all", each["state"])]


def _update(items, key, value, fields):
    found = next((each for each in items if each[key] == value), None)
    if found:
        found.update(fields)
    return (200, found, {}) if found else _error(404, "Not Found")


def _error(status, message, *details):
    return (
        status,
        {"message": message, "errors": [{"code": "custom", "message": each} for each in details]},
        {},
    )
