"""Small GitHub deliveries, each an event's name and its payload, and a gateway to send them to."""

import contextlib
import json
import subprocess
import sys
from urllib.parse import urlencode

import httpx2

from loopwright.features.routines.gateway.app import make_app
from loopwright.features.routines.gateway.github import sign
from loopwright.settings import load_settings

SECRET = "a secret for tests"
NAME = "acme/widgets"
HOME, FORK = {"id": 1, "full_name": NAME}, {"id": 2}
HEAD, BASE, MERGE = "a" * 40, "b" * 40, "c" * 40
_WRITING = {"user": {"login": "ada"}, "author_association": "OWNER", "body": "It breaks."}
_ISSUE = _WRITING | {"number": 7, "title": "Widgets"}
_RUN = {"id": 99, "name": "CI", "head_sha": HEAD, "conclusion": "failure"}


def _delivery(event, action, **parts):
    return event, {"action": action, "repository": HOME, "sender": {"login": "ada", "type": "User"}} | parts


def pull(branch="topic", repo=HOME, **fields):
    head, base = {"ref": branch, "sha": HEAD, "repo": repo}, {"ref": "main", "sha": BASE, "repo": HOME}
    return _ISSUE | {"head": head, "base": base} | fields


def pull_request(**fields):
    return _delivery("pull_request", "opened", pull_request=pull(**fields))


def issue(**fields):
    return _delivery("issues", "opened", issue=_ISSUE | fields)


def comment(**fields):
    return _delivery("issue_comment", "created", issue=dict(_ISSUE), comment=_WRITING | fields)


def workflow_run(**fields):
    run = _RUN | {"head_branch": "main", "head_repository": HOME} | fields
    return _delivery("workflow_run", "completed", workflow_run=run)


def check_run(**fields):
    run = _RUN | {"check_suite": {"head_branch": "topic"}, "pull_requests": [pull()]} | fields
    return _delivery("check_run", "completed", check_run=run)


def push(ref="refs/heads/main", before=BASE, after=HEAD):
    return _delivery("push", None, ref=ref, before=before, after=after)


def release():
    return _delivery("release", "published", release={"tag_name": "v1", "target_commitish": "main"})


@contextlib.contextmanager
def gateway(environ=None):
    """`loopwright serve` on a free port: the process and its URL. It ends by being killed."""
    command = [sys.executable, "-m", "loopwright", "serve", "--port", "0", "--json"]
    with subprocess.Popen(command, env=environ, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        try:
            yield process, json.loads(b"".join(process.stdout.readline() for _ in range(3)))["url"]
        finally:
            process.kill()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def in_process(**settings):
    app = make_app(load_settings(**{"webhook_secret": SECRET} | settings))
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")


def deliver(http, delivery, id="d1", secret=SECRET, form=False):
    event, payload = delivery
    body = (urlencode({"payload": json.dumps(payload)}) if form else json.dumps(payload, indent=1)).encode()
    headers = {"X-GitHub-Event": event, "X-GitHub-Delivery": id, "X-Hub-Signature-256": sign(secret, body)}
    return http.post("/github", content=body, headers=headers)


def on(*events):
    return [{"repository": NAME, "event": event} for event in events]
