"""The operations of GitHub's REST API that the fake serves, by their names in its description.

Each takes the query or the body, and then the path's parameters. It returns a status and a body, and
raises LookupError for a 404.
"""

from hosted_repository import PUBLISHER, REPOSITORY, find, now, user

ROUTES = {}

_LONGEST = {"title": 256, "body": 65_536}  # GitHub enforces these, though its description has neither.


def route(name):
    return lambda handler: ROUTES.setdefault(name, handler)


def refusal(detail):
    return 422, {"message": "Validation Failed", "errors": [{"code": "custom", "message": detail}]}


def too_long(fields):
    names = [name for name, most in _LONGEST.items() if len(fields.get(name) or "") > most]
    return refusal(f"{names[0]} is too long") if names else None


def _in_state(items, query):
    return [each for each in reversed(items) if query.get("state", "open") in ("all", each["state"])]


def _listed(posts, query):
    posts = [each for each in posts if each["updated_at"] >= query.get("since", "")]
    if query.get("sort") == "updated":
        posts.sort(key=lambda each: each["updated_at"])
    return 200, posts[::-1] if query.get("direction") == "desc" else posts


def _as_issue(pull):
    shared = ("id", "number", "state", "title", "body", "user", "html_url", "created_at", "updated_at")
    return {key: pull[key] for key in shared} | {"pull_request": {"html_url": pull["html_url"]}}


def _submitted(hub, number):
    url = hub.pull(number)["url"]
    reviews = [each for each in hub.reviews if each["pull_request_url"] == url]
    return [each for each in reviews if each["state"] != "PENDING" or each["user"]["login"] == PUBLISHER]


def _review_comments(hub, number):
    shown = {review["id"] for review in _submitted(hub, number)}
    return [each for each in hub.review_comments if each["pull_request_review_id"] in shown]


def _comments(hub, number):
    find([*hub.issues, *hub.pulls], number, "number")
    return [each for each in hub.comments if each["issue_url"].endswith(f"/{number}")]


@route("users/get-authenticated")
def _user(hub, _):
    return 200, user(PUBLISHER)


@route("repos/get")
def _repository(hub, _):
    return 200, {"full_name": REPOSITORY, "default_branch": "main", "private": not hub.public}


@route("repos/get-branch")
def _branch(hub, _, name):
    return 200, {"name": name, "commit": {"sha": hub.sha(name), "author": {}, "committer": {}}}


@route("repos/get-collaborator-permission-level")
def _permission(hub, _, login):
    if user(login)["type"] == "Bot":
        return 404, {"message": f"{login} is not a user"}
    role = hub.roles.get(login, "read")
    permission = {"maintain": "write", "triage": "read"}.get(role, role)
    return 200, {"permission": permission, "role_name": role, "user": user(login)}


@route("pulls/list")
def _list_pulls(hub, query):
    pulls = [
        hub.pull(each["number"]) for each in hub.pulls if query.get("head") in (None, each["head"]["label"])
    ]
    return 200, _in_state(pulls, query)


@route("pulls/get")
def _get_pull(hub, _, number):
    """GitHub starts a test merge when it is first asked, and answers null until that is done."""
    pull = hub.pull(number)
    state = {"merged": bool(pull["merged_at"]), "mergeable": None, "mergeable_state": "unknown"}
    if pull["state"] == "open":
        pair = pull["head"]["sha"], hub.sha(pull["base"]["ref"])
        if pair in hub.trial_merges:
            pull["merge_commit_sha"] = merge = hub.trial_merges[pair]
            state |= {"mergeable": bool(merge), "mergeable_state": "clean" if merge else "dirty"}
        else:
            hub.trial_merges[pair] = hub.trial_merge(*pair)
    counts = {"comments": len(_comments(hub, number)), "review_comments": len(_review_comments(hub, number))}
    return 200, pull | state | counts


@route("pulls/create")
def _create_pull(hub, fields):
    if missing := [name for name in ("head", "base") if fields[name] not in hub.branches()]:
        return refusal(f"{missing[0]} is invalid")
    sides = fields["head"], fields["base"]
    if any((each["head"]["ref"], each["base"]["ref"]) == sides for each in _in_state(hub.pulls, {})):
        return refusal(f"A pull request already exists for octo:{fields['head']}.")
    return 201, hub.add_pull(**fields)


@route("pulls/update")
def _update_pull(hub, fields, number):
    hub.pull(number).update(fields, updated_at=now())
    return 200, hub.pull(number)


@route("pulls/list-reviews")
def _list_reviews(hub, _, number):
    return 200, _submitted(hub, number)


@route("pulls/list-review-comments")
def _list_review_comments(hub, query, number):
    return _listed(_review_comments(hub, number), query)


@route("pulls/create-reply-for-review-comment")
def _reply(hub, fields, number, comment):
    if "in_reply_to_id" in find(_review_comments(hub, number), comment):
        return 404, {"message": "Replies to replies are not supported"}
    return 201, hub.reply(comment, PUBLISHER, fields["body"])


@route("issues/list-for-repo")
def _list_issues(hub, query):
    return 200, _in_state([*hub.issues, *map(_as_issue, hub.pulls)], query)


@route("issues/get")
def _get_issue(hub, _, number):
    return 200, find([*hub.issues, *map(_as_issue, hub.pulls)], number, "number")


@route("issues/create")
def _create_issue(hub, fields):
    return 201, hub.add_issue(**fields)


@route("issues/list-comments")
def _list_comments(hub, query, number):
    return _listed(_comments(hub, number), query)


@route("issues/create-comment")
def _create_comment(hub, fields, number):
    return 201, hub.comment(number, PUBLISHER, fields["body"])


@route("issues/update-comment")
def _update_comment(hub, fields, comment):
    find(hub.comments, comment).update(fields, updated_at=now())
    return 200, find(hub.comments, comment)


@route("checks/list-for-ref")
def _list_checks(hub, _, ref):
    """Each job of Actions is a check run with the same id."""
    sha, shared = hub.sha(ref), ("id", "name", "head_sha", "status", "conclusion", "html_url")
    checks = [
        {key: job[key] for key in shared}
        | {"details_url": job["html_url"], "check_suite": {"id": run["check_suite_id"]}}
        | {"app": {"slug": "github-actions", "owner": {}}}
        for run in hub.runs
        for job in hub.jobs[run["id"]]
    ]
    return 200, {"check_runs": [each for each in (*checks, *hub.checks) if each["head_sha"] == sha]}


@route("repos/get-combined-status-for-ref")
def _combined_status(hub, _, ref):
    newest = list({each["context"]: each for each in hub.statuses.get(hub.sha(ref), [])}.values())
    states = {each["state"] for each in newest}
    state = "failure" if states & {"failure", "error"} else "success" if states == {"success"} else "pending"
    return 200, {"state": state, "sha": hub.sha(ref), "statuses": newest}


@route("actions/list-workflow-runs-for-repo")
def _list_runs(hub, query):
    runs = [
        run
        for run in reversed(hub.runs)
        if query.get("head_sha") in (None, run["head_sha"])
        and query.get("branch") in (None, run["head_branch"])
        and query.get("status") in (None, run["status"], run["conclusion"])
    ]
    return 200, {"workflow_runs": runs}


@route("actions/get-workflow-run")
def _get_run(hub, _, run):
    return 200, find(hub.runs, run)


@route("actions/list-jobs-for-workflow-run")
def _list_jobs(hub, _, run):
    return 200, {"jobs": hub.jobs[run]}


@route("actions/download-job-logs-for-workflow-run")
def _log(hub, _, job):
    if hub.logs[job] is None:
        return 410, {"message": "Gone"}
    return 302, f"{hub.storage.url}/{job}"


@route("actions/re-run-workflow-failed-jobs")
def _rerun(hub, _, run):
    if find(hub.runs, run)["status"] != "completed":
        return 403, {"message": "This workflow is already running"}
    hub.rerun(find(hub.runs, run))
    return 201, {}
