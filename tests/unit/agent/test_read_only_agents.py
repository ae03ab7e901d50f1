from types import SimpleNamespace

import pytest

from loopwright.activities.agent.tools import ToolActivities
from loopwright.domain.agent.agent_files import read_agent_file
from loopwright.domain.agent.schema import ToolCall
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import EDITOR
from loopwright.domain.runs.spec import Spec


def spec_with(**tools):
    agents = {name: read_agent_file(f"---\ntools: {listed}\n---\nHi", name) for name, listed in tools.items()}
    return Spec.model_construct(agents=agents)


def test_the_most_particular_file_that_limits_tools_says_who_may_edit():
    spec = spec_with(maker="Read", fixer="Read, Edit", plain="all")
    assert [spec.may_edit("maker", persona) for persona in ("", "fixer", "plain")] == [False, True, False]
    assert spec.may_edit("assistant", "plain")


async def test_an_agent_that_may_only_read_is_refused_an_edit():
    call = ToolCall.model_construct(role="maker", persona="reader")
    block = {"name": EDITOR, "input": {"command": "create", "path": "a.txt", "file_text": "a"}}
    with pytest.raises(LoopwrightError, match="not edit them"):
        await ToolActivities._carry_out(
            SimpleNamespace(), spec_with(reader="Read"), call, block, interrupted=False
        )


async def test_a_tool_that_an_agent_file_withholds_is_not_run():
    call = ToolCall.model_construct(role="maker", persona="reader")
    block = {"name": "bash", "input": {"command": "touch a"}}
    with pytest.raises(LoopwrightError, match=r"no tool 'bash'.*submit, report_blocked"):
        await ToolActivities._carry_out(
            SimpleNamespace(), spec_with(reader="Read"), call, block, interrupted=False
        )
