"""How a request names several makers and models, what each may spend, and which attempt is kept."""

import random

import pytest
from harness import outside

from loopwright import LoopwrightError
from loopwright.adapters.host.machine import Host
from loopwright.adapters.host.models import models_called
from loopwright.domain.runs.attempts import rank_of_attempt
from loopwright.domain.runs.requests import GoalRequest, request_from
from loopwright.domain.runs.shares import share_of
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.workspace.changes import FileChange
from loopwright.features.evals.schema.workflow import EvaluateRequest, Variant
from loopwright.features.fanout.schema import FanOutRequest
from loopwright.settings import load_settings


def ask(kind=GoalRequest, **options):
    return request_from(kind, **{"goal": "x", "repo": "/r"} | options)


@pytest.mark.parametrize(
    ("maker", "model", "names"),
    [
        (["a", "b, c"], None, "a b c"),
        (None, "x,y", "x y"),
        ("a", ("x", "y"), "a:x a:y"),
        ("a,b", "x", "a:x b:x"),
        ("a,b", "x,y", "a:x b:y"),
        ("a:org/q:7b,b,c", "y", "a:org/q:7b b:y c:y"),
    ],
)
def test_makers_and_models_are_paired(maker, model, names):
    request = ask(maker=maker, model=model)
    assert [rival.name for rival in request.rivals] == names.split()
    assert (request.attempts, request.maker, request.model) == (len(request.rivals), None, None)


def test_one_pair_is_no_race_in_any_kind_of_run():
    request = ask(FanOutRequest, maker=["a:q:7b"], model=[])
    assert (request.maker, request.model, request.compared) == ("a", "q:7b", [])


@pytest.mark.parametrize(
    ("kind", "options", "problem"),
    [
        (GoalRequest, {"maker": "a,b", "attempts": 1}, "at least 2 attempts"),
        (GoalRequest, {"maker": "a,b", "model": "x,y,z"}, "unclear"),
        (GoalRequest, {"maker": "a:x", "model": "y"}, "unclear"),
        (GoalRequest, {"maker": "a,"}, "empty name"),
        (GoalRequest, {"maker": "a:"}, "no model after"),
        (GoalRequest, {"maker": [1]}, "`maker`"),
        (GoalRequest, {"maker": "a,b", "continues": "r"}, "Only a new goal"),
        (FanOutRequest, {"maker": "a,b"}, "Only a new goal"),
        (EvaluateRequest, {"suite": "s", "maker": "a,a"}, "twice"),
        (EvaluateRequest, {"suite": "s", "model": "auto,x"}, "no router"),
        (EvaluateRequest, {"suite": "s", "model": "x,y", "arms": ["none", "memory"]}, "nothing else"),
        (EvaluateRequest, {"suite": "s", "model": "x,y", "sequential": True}, "nothing else"),
    ],
)
def test_what_cannot_be_meant_is_refused(kind, options, problem):
    with pytest.raises(LoopwrightError, match=problem):
        ask(kind, **options)


def test_any_text_is_refused_or_reads_back_as_it_was_sent():
    chance, read = random.Random(4), 0
    for _ in range(400):
        maker, model = ("".join(chance.choices("aabbcc,: /", k=chance.randrange(7))) for _ in range(2))
        try:
            request = ask(maker=maker, model=model)
        except LoopwrightError:
            continue
        read += bool(request.rivals)
        assert GoalRequest.model_validate_json(request.model_dump_json()) == request
    assert read > 5


def test_arms_with_like_names_get_folders_of_their_own():
    rivals = ask(EvaluateRequest, suite="s", model="../q:7b,../q/7b").rivals
    labels = {Variant(arm=rival.name, rival=rival).label for rival in rivals}
    assert len(labels) == 2 and not any("/" in label for label in labels)


def test_what_an_attempt_leaves_goes_to_the_others():
    assert [share_of(90, 3, ended) for ended in ([], [10], [10, 40], [99])] == [30, 40, 40, 0]


def test_a_maker_that_could_not_start_is_not_kept_for_its_small_change():
    change = [FileChange(path="a", added=5, removed=0)]
    ended = [("error", []), ("stalled", []), ("max_iterations", change)]
    runs = [RunStatus(id=status, status=status, changes=changes) for status, changes in ended]
    assert sorted(runs, key=rank_of_attempt) == runs[::-1]


async def test_the_key_of_each_rivals_model_is_asked_for(activities):
    options = outside("true", wires=["responses"]) | {"maker": "built-in,mine:gpt"}
    request = ask(repo=str(activities.repo), models={"gpt": {"input": 1, "output": 1}}, **options)
    assert models_called(Host(load_settings()).prepare(request))["gpt"].secret_variables() == [
        "OPENAI_API_KEY"
    ]


async def test_a_child_inherits_or_names_a_maker_but_never_defines_one(activities):
    parent = Host(load_settings()).prepare(ask(repo=str(activities.repo), **outside("true")))
    own = {"makers": {"mine": {"command": "false"}}, "models": {"free": {"input": 0, "output": 0}}}
    child = Host.prepare_child(parent, ask(**own))
    assert (child.maker.command, child.options.models) == ("true", {})
    assert Host.prepare_child(parent, ask(maker="built-in")).maker is None
    with pytest.raises(LoopwrightError, match="no maker 'new'"):
        Host.prepare_child(parent, ask(maker="new", makers={"new": {"command": "true"}}))
    parent.confine_to_public("key")
    assert Host.prepare_child(parent, ask(maker="claude-code")).maker is None
