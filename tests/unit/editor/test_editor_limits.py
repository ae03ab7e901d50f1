"""An editor's agent can save files and send tasks back. Neither gets it more than the owner gave."""

import pytest
from harness import commit, make_repo, write

from loopwright import LoopwrightError
from loopwright.domain.common.base import parse
from loopwright.features.backlog.schema.workflow import BacklogRequest
from loopwright.features.editor.schema import StartBacklog
from loopwright.features.editor.service.owners import owners_settings

COMMITTED = 'checks = ["a"]\nprotect = ["db/"]\nrequire_approval = true\n'


def test_uncommitted_settings_may_tighten_the_owners_and_never_loosen_them(tmp_path):
    repo = make_repo(tmp_path / "repo")
    write(tmp_path, {"config.toml": f'timeout = "1h"\n[repos."{repo}"]\nbudget = 3\n'})
    write(repo, {"loopwright.toml": 'checks = ["a"]\nsetup = "uv sync"\n'})  # As `init` leaves it.
    assert owners_settings(tmp_path, str(repo)).checks == ["a"]

    commit(repo, {"loopwright.toml": COMMITTED})
    for text, name in [
        (COMMITTED + 'timeout = "2h"', "timeout"),
        (COMMITTED + "max_iterations = 11", "max_iterations"),
        (COMMITTED + 'allow_failing = ["*"]', "allow_failing"),
        (COMMITTED + 'tiers.grader = "claude-haiku-4-5"', "tiers"),
        (COMMITTED + "flaky_reruns = 0", "flaky_reruns"),
        (COMMITTED.replace('"a"', '"true"'), "checks"),
        (COMMITTED.replace('"db/"', ""), "protect"),
        (COMMITTED.replace("true", "false"), "require_approval"),
    ]:
        write(repo, {"loopwright.toml": text})
        with pytest.raises(LoopwrightError, match=f"uncommitted change to `{name}`"):
            owners_settings(tmp_path, str(repo))
    (repo / "loopwright.toml").unlink()
    with pytest.raises(LoopwrightError, match="uncommitted change"):
        owners_settings(tmp_path, str(repo))

    write(repo, {"loopwright.toml": COMMITTED.replace('"a"', '"a", "b"') + 'timeout = "5m"'})
    assert owners_settings(tmp_path, str(repo)).timeout == 300
    commit(repo, {"loopwright.toml": 'timeout = "2h"'})
    assert owners_settings(tmp_path, str(repo)).timeout == 7200


def test_a_whole_number_may_be_written_as_a_float_and_a_place_as_text():
    tasks = [{"title": "2"}, {"title": "b", "after": [1.0]}, {"title": "c", "after": ["1", "2"]}]
    asked = parse(StartBacklog, tasks=tasks, max_iterations=2.0)
    request = BacklogRequest(repo=".", tasks=[each.model_dump() for each in asked.tasks])
    assert (asked.max_iterations, request.prerequisites()) == (2, {1: [], 2: [1], 3: [1]})
    with pytest.raises(LoopwrightError, match="integer"):
        parse(StartBacklog, tasks=tasks, max_iterations=2.5)
