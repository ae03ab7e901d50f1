"""Finds what the owner has allowed, as against what an editor's agent has written. Every call blocks."""

import math
import tempfile
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.fates import chain_of
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.schema import child_key
from loopwright.domain.runs.status import RunStatus
from loopwright.features.backlog.logic import task_name
from loopwright.features.backlog.schema.stored import ListedTask
from loopwright.features.backlog.schema.workflow import BacklogRequest
from loopwright.features.editor.logic.limits import loosened
from loopwright.settings import Settings, load_settings

_FILE = "loopwright.toml"


def owners_settings(home: Path, repo: str) -> Settings:
    """Editors let an agent save the project's files unasked, so only a commit can loosen its settings."""
    if is_url(repo):
        return load_settings(Remote.at(home, repo).refresh(), repo, home=home)
    saved, git = load_settings(Path(repo), home=home), Git.as_user(Path(repo))
    is_committed = git.attempt("cat-file", "-e", f"HEAD:{_FILE}") is not None
    if is_committed and (Path(repo) / _FILE).is_symlink() and not git("status", "--porcelain", "--", _FILE):
        return saved  # The commit holds only the link.
    with tempfile.TemporaryDirectory() as folder:
        if is_committed:
            (Path(folder) / _FILE).write_bytes(git.raw("cat-file", "blob", f"HEAD:{_FILE}"))
        try:
            name = loosened(load_settings(Path(folder), repo, home=home), saved)
            change = name and f"an uncommitted change to `{name}`"
        except LoopwrightError:
            change = "uncommitted changes"
    if change:
        raise LoopwrightError(
            f"{_FILE} has {change}, and only the user decides on settings. If that is your change, undo it. "
            f"If not, ask them to commit the file, or to put the setting in {home / 'config.toml'}."
        )
    return saved


def since_owner(tx: Tx, key: str) -> list[RunStatus]:
    """List the run's chain with its costs, from the last run that no agent started, or else the first."""
    since: list[RunStatus] = []
    for run, delegated in _chain(tx, key):
        since = [*since, run] if delegated else [run]
    return since


def spare_in_backlog(tx: Tx, task_id: str) -> float:
    """Return the dollars of a task's backlog that are neither spent nor held. Other runs have no such limit.

    Tasks' own budgets may add up to more than the whole, and a revision is outside its backlog's ledger.
    """
    root = tx.records.root(tx.records.find_begun(task_id) or task_id)
    request, backlog = tx.records.spec(root).request, tx.records.bare(root)
    if not isinstance(request, BacklogRequest):
        return math.inf
    spare = backlog.limits.budget - _cost(tx, root)
    for task in tx.results.all(root, ListedTask):
        if not task.allowance:
            continue
        key, share = child_key(root, task_name(task.number)), task.allowance.of(backlog.limits.budget)
        if not (tx.records.exists(key) and tx.records.has_ended(key)):
            spare -= 0 if backlog.ended else max(share - _cost(tx, key), 0)
            continue
        for revision, delegated in _chain(tx, key)[1:]:
            if not delegated:  # The owner gave it a budget of its own.
                break
            spare -= revision.cost_usd if revision.ended else revision.limits.budget
    return spare


def _chain(tx: Tx, key: str) -> list[tuple[RunStatus, bool]]:
    """List a chain's runs with their costs, and whether an agent started each."""
    found = []
    for run in chain_of(tx, key):
        own = tx.records.find_begun(run.id) or key
        run.cost_usd = _cost(tx, own)
        found.append((run, tx.records.spec(own).request.delegated))
    return found


def _cost(tx: Tx, key: str) -> float:
    return to_dollars(tx.ledger.account(key).spent)
