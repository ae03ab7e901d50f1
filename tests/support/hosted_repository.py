"""What the fake GitHub keeps, and what people and CI do to it. Git's part is a real bare repository."""

import itertools
import re
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from harness import git, write

REPOSITORY = "octo/widgets"
PUBLISHER = "publisher"
SITE = f"https://github.example/{REPOSITORY}"


def user(login):
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def find(records, value, key="id"):
    """Raise LookupError, which the API turns into a 404, if there is none."""
    for each in records:
        if each.get(key) == value:
            return each
    raise LookupError(value)


class HostedRepository:
    """Each record has the fields of GitHub's own, but only those that say something."""

    url: str
    _root: Path

    def reset(self):
        self.pulls, self.issues, self.comments, self.reviews, self.review_comments = [], [], [], [], []
        self.runs, self.jobs, self.checks, self.statuses, self.reruns, self.logs = [], {}, [], {}, [], {}
        self.roles = {}  # by login; anyone else can read, as in a public repository
        self.on_rerun = None  # the conclusion of a job that is run again; None leaves it queued
        self.bare, self._ids, self._lock = None, itertools.count(5001), threading.RLock()

    def branches(self):
        listed = git(self.bare, "for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def pull(self, number):
        self._follow_branches()
        return find(self.pulls, number, "number")

    def add_issue(self, title="An issue", body=None, login=PUBLISHER, **fields):
        self.issues.append(self._numbered("issues", login, title=title, body=body, **fields))
        return self.issues[-1]

    def add_pull(self, head, base="main", title="A change", body=None, login=PUBLISHER, **fields):
        sides = {
            side: {"ref": ref, "label": f"octo:{ref}", "sha": "", "repo": {"full_name": REPOSITORY}}
            for side, ref in (("head", head), ("base", base))
        }
        fields |= {"title": title, "body": body, "merged_at": None, "merge_commit_sha": None}
        self.pulls.append(self._numbered("pull", login, **sides, **fields))
        return self.pull(self.pulls[-1]["number"])

    def comment(self, number, login, body):
        find([*self.issues, *self.pulls], number, "number")["updated_at"] = now()
        issue = f"{self.url}/repos/{REPOSITORY}/issues/{number}"
        self.comments.append(self._post(login, f"issues/{number}#issuecomment-", body=body, issue_url=issue))
        return self.comments[-1]

    def review(self, number, login, body="", comments=(), state="CHANGES_REQUESTED"):
        """Each comment is a path, a line and a text, and starts a thread."""
        with self._lock:
            pull = self.pull(number)
            review = self._post(login, f"pull/{number}#pullrequestreview-", body=body, state=state)
            del review["created_at"], review["updated_at"]
            review |= {"commit_id": pull["head"]["sha"], "pull_request_url": pull["url"]}
            if state != "PENDING":
                review["submitted_at"] = pull["updated_at"] = now()
            self.reviews.append(review)
            for path, line, text in comments:
                self._review_comment(number, review, text, path=path, line=line, original_line=line)
            return review

    def reply(self, comment_id, login, body):
        """GitHub wraps a lone reply in a review with no text."""
        with self._lock:
            first = find(self.review_comments, comment_id)
            number = find(self.pulls, first["pull_request_url"], "url")["number"]
            place = {key: first[key] for key in ("path", "line", "original_line")}
            review = self.review(number, login, state="COMMENTED")
            thread = first.get("in_reply_to_id", comment_id)
            return self._review_comment(number, review, body, in_reply_to_id=thread, **place)

    def threads(self, number):
        url, threads = self.pull(number)["url"], {}
        for each in self.review_comments:
            if each["pull_request_url"] == url:
                threads.setdefault(each.get("in_reply_to_id", each["id"]), []).append(each)
        return list(threads.values())

    def ci(self, ref, conclusion, log="", name="tests"):
        """Set how a job of Actions stands on a commit. With no conclusion it is still running."""
        with self._lock:
            sha = self.sha(ref)
            if not any(run["head_sha"] == sha for run in self.runs):
                branch = next((name for name, tip in self.branches().items() if tip == sha), None)
                run = {"id": next(self._ids), "name": "CI", "head_sha": sha, "head_branch": branch}
                run |= {"run_attempt": 1, "event": "pull_request", "check_suite_id": next(self._ids)}
                self.runs.append(run | {"html_url": f"{SITE}/actions/runs/{run['id']}"})
            run = find(self.runs, sha, "head_sha")
            jobs = self.jobs.setdefault(run["id"], [])
            jobs[:] = [job for job in jobs if job["name"] != name]
            self.add_job(run["id"], name, conclusion, log).update(
                head_sha=sha, run_attempt=run["run_attempt"]
            )
            ends = [job["conclusion"] for job in jobs]
            worst = next((end for end in ends if end != "success"), "success")
            run.update(_progress(None if None in ends else worst), updated_at=now())
            return run

    def add_job(self, run, name, conclusion, log=None):
        job = {"id": next(self._ids), "run_id": run, "name": name, **_progress(conclusion)}
        job["html_url"] = f"{SITE}/actions/runs/{run}/job/{job['id']}"
        self.jobs.setdefault(run, []).append(job)
        self.logs[job["id"]] = log
        return job

    def rerun(self, run):
        self.reruns.append(run["id"])
        run["run_attempt"] += 1
        for job in [job for job in self.jobs[run["id"]] if job["conclusion"] != "success"]:
            self.ci(run["head_sha"], self.on_rerun, self.logs[job["id"]], job["name"])

    def add_check(self, ref, name, conclusion, summary=None, text=None):
        """Set the check run of an app other than Actions, which has no log."""
        check = {"id": next(self._ids), "name": name, "head_sha": self.sha(ref), **_progress(conclusion)}
        others = [it for it in self.checks if (it["name"], it["head_sha"]) != (name, check["head_sha"])]
        check |= {"app": {"slug": "other-ci", "owner": {}}, "output": {"summary": summary, "text": text}}
        self.checks = [*others, check]
        return check

    def set_status(self, ref, state, context="ci/other", description=""):
        status = {"id": next(self._ids), "state": state, "context": context, "description": description}
        self.statuses.setdefault(self.sha(ref), []).append(
            status | {"created_at": now(), "updated_at": now()}
        )

    def sha(self, ref):
        """`ref` is a pull request's number, a branch or a commit."""
        if isinstance(ref, int):
            return self.pull(ref)["head"]["sha"]
        return ref if re.fullmatch("[0-9a-f]{40}", ref) else self.branches()[ref]

    def push(self, branch, files, message="Change", login="owner"):
        """Commit the files on a branch, which starts from main if it is new. None deletes a file."""
        clone = self._clone(branch if branch in self.branches() else "main")
        write(clone, {name: text for name, text in files.items() if text is not None})
        for name in (name for name, text in files.items() if text is None):
            (clone / name).unlink()
        git(clone, "add", "-A")
        git(clone, "commit", "-qm", message, f"--author={login} <{login}@example.com>")
        return self._push(clone, branch)

    def merge(self, number, method="merge", delete_branch=False):
        with self._lock:
            pull = self.pull(number)
            head, base = pull["head"]["sha"], pull["base"]["ref"]
            clone, before = self._clone(base), self.sha(base)
            if method == "merge":
                git(clone, "merge", "-q", "--no-ff", "-m", f"Merge pull request #{number}", head)
            elif method == "squash":
                git(clone, "merge", "-q", "--squash", head)
                git(clone, "commit", "-qm", f"{pull['title']} (#{number})")
            else:  # GitHub's rebase always makes new commits, with itself as the committer.
                git(clone, "-c", "committer.name=GitHub", "rebase", "-q", "--force-rebase", base, head)
            pull["base"]["sha"] = before
            self._merged(pull, self._push(clone, base))
            if delete_branch:
                self.delete_branch(pull["head"]["ref"])
            return pull["merge_commit_sha"]

    def close(self, number):
        self._follow_branches()
        found = find([*self.issues, *self.pulls], number, "number")
        found.update(state="closed", closed_at=now(), updated_at=now())

    def reopen(self, number):
        find([*self.issues, *self.pulls], number, "number").update(
            state="open", closed_at=None, updated_at=now()
        )

    def delete_branch(self, name):
        self._follow_branches()
        git(self.bare, "branch", "-qD", name)
        self._follow_branches()

    def trial_merge(self, head, base):
        """Return the commit that would merge the two, or None if they conflict."""
        done = subprocess.run(
            ["git", "merge-tree", "--write-tree", base, head], cwd=self.bare, capture_output=True, text=True
        )
        assert done.returncode in (0, 1), done.stderr
        if done.returncode:
            return None
        return git(self.bare, "commit-tree", done.stdout.strip(), "-p", base, "-p", head, "-m", "Test merge")

    def _follow_branches(self):
        """A pull request's `base.sha` moves only when its head does, as on GitHub."""
        with self._lock:
            pulls = [pull for pull in self.pulls if pull["state"] == "open"]
            tips = self.branches() if pulls else {}
            for pull in pulls:
                head, base = tips.get(pull["head"]["ref"]), tips.get(pull["base"]["ref"])
                if head is None or base is None:
                    pull.update(state="closed", closed_at=now(), updated_at=now())
                elif head != pull["head"]["sha"]:
                    pull["head"]["sha"], pull["base"]["sha"], pull["updated_at"] = head, base, now()
                    git(self.bare, "update-ref", f"refs/pull/{pull['number']}/head", head)
                elif base != pull["base"]["sha"] and git(self.bare, "merge-base", head, base) == head:
                    self._merged(pull, base)

    def _merged(self, pull, commit):
        pull.update(
            state="closed", closed_at=now(), updated_at=now(), merged_at=now(), merge_commit_sha=commit
        )
        if pull["base"]["ref"] == "main":
            closing = r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? +#(\d+)"
            closed = set(map(int, re.findall(closing, pull["body"] or "")))
            for issue in (issue for issue in self.issues if issue["number"] in closed):
                issue.update(state="closed", closed_at=now(), updated_at=now())

    def _clone(self, branch):
        clone = Path(tempfile.mkdtemp(dir=self._root))
        git(clone, "clone", "-q", "--branch", branch, str(self.bare), ".")
        return clone

    def _push(self, clone, branch):
        git(clone, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
        return git(clone, "rev-parse", "HEAD")

    def _post(self, login, link, **fields):
        """`author_association` is NONE even for a writer, as it is for a private member."""
        number = next(self._ids)
        post = {"id": number, "html_url": f"{SITE}/{link}{number}", "user": user(login)}
        return post | {"author_association": "NONE", "created_at": now(), "updated_at": now()} | fields

    def _numbered(self, word, login, **fields):
        number = len(self.pulls) + len(self.issues) + 1
        url = f"{self.url}/repos/{REPOSITORY}/{word.removesuffix('s')}s/{number}"
        links = {"html_url": f"{SITE}/{word}/{number}", "url": url}
        return self._post(login, "", number=number, state="open", closed_at=None, **links) | fields

    def _review_comment(self, number, review, body, **fields):
        comment = self._post(review["user"]["login"], f"pull/{number}#discussion_r", body=body, **fields)
        comment |= {"pull_request_review_id": review["id"], "pull_request_url": review["pull_request_url"]}
        comment |= {"commit_id": review["commit_id"], "original_commit_id": review["commit_id"]}
        self.review_comments.append(comment | {"diff_hunk": f"@@ -{fields['line']} +{fields['line']} @@"})
        return self.review_comments[-1]


def _progress(conclusion):
    return {"status": "completed" if conclusion else "in_progress", "conclusion": conclusion}
