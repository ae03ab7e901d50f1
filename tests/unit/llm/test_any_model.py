"""Entries with their own endpoints: their settings, their keys, and the limit on free tokens."""

import json
from dataclasses import replace

import pytest
from harness import FIX, outside
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.llm.credentials import model_secrets
from loopwright.adapters.llm.endpoints import Endpoints
from loopwright.adapters.llm.probe import probe_models
from loopwright.adapters.stack import doctor
from loopwright.adapters.stack.identity import WorkerIdentity, objection, review
from loopwright.adapters.stack.launcher import Stack
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.completions import Completion, ModelCall
from loopwright.domain.llm.models import ModelInfo, Usage
from loopwright.domain.llm.portable import mended
from loopwright.domain.llm.transcripts import Preamble, text_block
from loopwright.features.routines.schema.definitions import Routine
from loopwright.settings import Settings, load_settings, model_info
from loopwright.testing import StandIn, after_trying, bash, call, refusal, steps, verdict

URL = "http://127.0.0.1:9"
FREE = {"input": 0, "output": 0, "base_url": URL}
KEYED = FREE | {"api_key_env": "MY_KEY"}
SECRET = "sk-pasted-by-mistake"


def only(entry, **more):
    return {"tiers": {"all": "mine"}, "models": {"mine": entry}} | more


@pytest.mark.parametrize(
    ("entry", "remedy"),
    [
        ({"api_key": SECRET}, "`api_key_env`"),
        ({"base_url": URL, "api_key_env": SECRET}, "not its value"),
        ({"base_url": f"http://me:{SECRET}@127.0.0.1"}, "no password"),
        ({"base_url": f"{URL}?key={SECRET}"}, "no password or query"),
        ({"base_url": "localhost:8080"}, "begins with"),
        ({"base_url": URL, "headers": {"Authorization": SECRET}}, "headers_env"),
        ({"api_key_env": "MY_KEY"}, "where that may go"),
    ],
)
def test_even_an_unused_entry_may_hold_no_secret(entry, remedy):
    with pytest.raises(LoopwrightError, match=remedy) as error:
        Settings(models={"unused": entry}).lineup_with({})
    assert SECRET not in str(error.value)


@pytest.mark.parametrize("line", ['models.x.base_url = "http://127.0.0.1:9"', "token_budget = 99_000_000"])
def test_a_repository_sets_no_endpoint_and_no_limit(tmp_path, line):
    (tmp_path / "loopwright.toml").write_text(line)
    with pytest.raises(LoopwrightError, match="may not decide"):
        load_settings(tmp_path, home=tmp_path)


def test_nor_does_a_routine_set_an_endpoint():
    with pytest.raises(LoopwrightError, match="where a model is called"):
        Routine.model_construct(run={"goal": "Tidy up", "models": {"mine": KEYED}}).split()


def test_the_lineup_of_other_models():
    assert list(Settings(**only(FREE)).lineup.models) == ["mine"]
    lineup = Settings(models={"mine": FREE}, tiers={"all": "mine", "grader": "claude-haiku-4-5"}).lineup
    assert (lineup.tiers["grader"], lineup.tiers["expert"]) == ("claude-haiku-4-5", "mine")
    assert model_info(Settings(**only(FREE | {"context": 8000})), "mine").max_output == 2000

    moved = model_info(Settings(models={"claude-sonnet-5-6": {"base_url": URL}}), "claude-sonnet-5-6")
    assert (moved.input, moved.efforts, moved.adaptive_thinking, moved.fallback) == (2, [], False, None)
    assert model_info(Settings(), "claude-haiku-4-5-20251001").input == 1
    with pytest.raises(LoopwrightError, match="retention"):
        model_info(Settings(retention="zero"), "claude-fable-5-2")


@pytest.mark.parametrize(
    ("name", "entry", "wire", "url", "key"),
    [
        ("claude-haiku-4-5", {}, "messages", f"{URL}/a/v1/messages", "a-key"),
        ("claude-haiku-4-5", {}, "chat", f"{URL}/a/v1/chat/completions", "a-key"),
        ("mine", {}, "responses", f"{URL}/o/v1/responses", "o-key"),
        (
            "mine",
            {"api": "anthropic", "auth_token_env": "MY_KEY"},
            "messages",
            f"{URL}/a/v1/messages",
            "my-key",
        ),
        ("mine", {"base_url": f"{URL}/v1/"}, "messages", f"{URL}/v1/messages", None),
        ("mine", {"base_url": URL}, "chat", f"{URL}/v1/chat/completions", None),
        ("mine", {"base_url": f"{URL}/v4", "api": "openai"}, "chat", f"{URL}/v4/chat/completions", None),
    ],
)
async def test_where_a_call_goes(monkeypatch, name, entry, wire, url, key):
    urls = {"ANTHROPIC_BASE_URL": f"{URL}/a", "OPENAI_BASE_URL": f"{URL}/o/v1"}
    keys = {"ANTHROPIC_API_KEY": "a-key", "OPENAI_API_KEY": "o-key", "MY_KEY": "my-key"}
    for variable, value in (urls | keys).items():
        monkeypatch.setenv(variable, value)
    settings = Settings(models={name: {"input": 1, "output": 1} | entry}, workspace_id="wrkspc_1")
    endpoint = await Endpoints(settings).resolve(name, model_info(settings, name), wire)
    assert (endpoint.url, endpoint.headers.get("authorization")) == (url, key and f"Bearer {key}")
    assert ("anthropic-workspace-id" in endpoint.headers) == (key == "a-key")


def test_a_worker_is_replaced_to_gain_a_key_and_never_to_lose_claudes():
    settings = Settings(models={"mine": KEYED, "gpt": {"api": "openai"}})

    def having(**variables):
        return WorkerIdentity.of(settings, variables)

    claude, both = having(ANTHROPIC_API_KEY="a"), having(ANTHROPIC_API_KEY="a", MY_KEY="m")
    assert review(claude, both) == (True, "Replacing the worker, which has no MY_KEY")
    assert not review(both, claude).replace and not objection(both, claude, ["a run"], False)
    assert "ANTHROPIC_API_KEY" in objection(claude, having(MY_KEY="m"), [], False)
    assert review(having(MY_KEY="m"), having(MY_KEY="n")).replace
    assert "another MY_KEY" in objection(having(MY_KEY="m"), having(MY_KEY="n"), ["a run"], False)
    elsewhere = having(OPENAI_API_KEY="o", OPENAI_BASE_URL=URL)
    assert "another OPENAI_BASE_URL" in objection(elsewhere, having(OPENAI_API_KEY="o"), ["a run"], False)
    assert not WorkerIdentity.of(Settings(), {"OPENAI_API_KEY": "unused"}).variables

    environ = {"MY_KEY": "m", "OPENAI_API_KEY": "o", "OPENAI_BASE_URL": URL}
    assert set(model_secrets(settings, environ)) == {"", "m", "o"}


def test_only_the_keys_of_a_runs_models_are_needed(tmp_path):
    def require(environ, **options):
        settings = Settings(home=tmp_path, **options)
        Stack(settings, environ).require_keys(settings.lineup.models)

    require({"MY_KEY": "m"}, **only(KEYED))
    with pytest.raises(LoopwrightError, match="mine needs MY_KEY"):
        require({"ANTHROPIC_API_KEY": "a"}, models={"mine": KEYED}, second_verifier="mine")
    with pytest.raises(LoopwrightError, match=r"ANTHROPIC_API_KEY.*tiers\.all"):
        require({}, models={"mine": FREE}, model="mine")


async def test_doctor_needs_no_anthropic_key_for_other_models(tmp_path, monkeypatch):
    as_a_call = after_trying(lambda r: call("final_answer", **json.loads(verdict(r).content[0]["text"])))
    with StandIn(as_a_call, models={"mine": "claude-haiku-4-5"}, extras=False) as server:
        monkeypatch.setenv("MY_KEY", server.api_key)
        settings = Settings(home=tmp_path, **only(KEYED | {"base_url": server.url}))
        assert (
            doctor._key(settings, live=False)
            == f"mine goes to the server at {server.url}, with MY_KEY; not tried"
        )
        assert [ok async for ok, _ in probe_models(settings)] == [True, True]
    monkeypatch.delenv("MY_KEY")
    with pytest.raises(LoopwrightError, match="MY_KEY"):
        doctor._key(settings, live=False)


async def test_a_run_that_could_not_work_is_refused_before_any_spend(activities, monkeypatch):
    async def refusal_of(settings, **more):
        with pytest.raises(Exception) as error:
            await activities.open(settings=settings, **more)
        return str(error.value)

    assert "mine needs MY_KEY" in await refusal_of({"models": {"mine": KEYED}, "second_verifier": "mine"})
    monkeypatch.setenv("MY_KEY", "a-key-of-mine")
    assert "would give commands MY_KEY" in await refusal_of(only(KEYED, pass_env=["MY_KEY"]))
    assert "`vision = true`" in await refusal_of(only(FREE), visual={"draw": "true", "image": "a.png"})
    assert "can search" in await refusal_of(only(FREE, connectors=["web_search"]))


def at(server, api, **more):
    own = {"api": api, "base_url": server.url, "id": "claude-haiku-4-5", "api_key_env": "MY_KEY"}
    return FREE | own | more


async def test_a_conversation_falls_back_across_vendors(activities, monkeypatch):
    monkeypatch.setenv("MY_KEY", activities.model.api_key)
    thought = {"type": "thinking", "thinking": "A private thought."}
    thinking = replace(bash("ls"), content=[thought, *bash("ls").content])
    for first, second in [("claude-sonnet-5-6", "mine"), ("mine", "claude-sonnet-5-6")]:
        activities.script(maker=steps(thinking, refusal(), FIX, "Done."))
        models = {"mine": at(activities.model, "openai" if second == "mine" else "anthropic")}
        models[first] = models.get(first, {}) | {"fallback": second}
        run = await activities.open(
            f"Begin with {first}", settings={"models": models, "tiers": {"worker": first}}
        )
        result = await run.converse()
        assert (result.stop, result.conversation.model) == ("done", second)
        _, before, after, _ = activities.requests("maker")[-4:]
        assert "A private thought." in json.dumps(before.body) and "private" not in json.dumps(
            after.messages[1]
        )


async def test_a_free_model_is_bounded_by_tokens_and_extend_raises_that(activities, monkeypatch):
    monkeypatch.setenv("MY_KEY", activities.model.api_key)
    activities.script(maker=lambda request: bash(f"echo {request.turn}"))
    settings = only(at(activities.model, "openai", context=8000), token_budget=15_000, learn=False)
    run = await activities.open(settings=settings)
    task = run.agent()
    result = await run.converse(task)

    status, turns = await run.status(), task.turns
    [cost] = status.costs
    used = cost.usage.prompt + cost.usage.output
    assert (result.stop, status.cost_usd) == ("out_of_budget", 0) and "15,000" in result.reason
    assert turns and used <= 13_500 and f"{used:,} of 15,000 free tokens" in status.spend
    assert max(request.max_tokens for request in activities.requests("maker")) == 2000
    assert (await run.turn(run.agent())).kind == "out_of_budget"  # The limit is the run's, not an agent's.

    run.state.supervision.apply("extend", None)
    await run.record()
    await run.converse(task)
    assert task.turns > turns and (await run.status()).token_budget == 30_000


async def test_an_outside_maker_has_the_same_limit(activities, monkeypatch):
    monkeypatch.setenv("MY_KEY", activities.model.api_key)
    long = bash("true")
    long.usage = {"input_tokens": 40_000}
    activities.script(maker=long)
    settings = only(at(activities.model, "anthropic"), token_budget=100_000, learn=False)
    result = await (await activities.open(**outside(), settings=settings)).converse()
    assert result.stop == "out_of_budget" and "`token_budget`" in result.reason
    assert len(activities.requests("maker")) == 2


PIECES = [
    "<tool_call>",
    "</tool_call>",
    "```",
    "<think>",
    "</think>",
    '{"name": "bash", "arguments": ',
    "{}",
    "}",
]


@given(st.lists(st.sampled_from([*PIECES, "é", "\n"]), max_size=8).map("".join))
def test_any_text_is_a_usable_reply_and_is_counted(text):
    preamble = Preamble(system="", tools=[{"name": "bash"}])
    asked = ModelCall("mine", ModelInfo(**FREE), "low", 100, preamble, [])
    completion = mended(Completion([text_block(text)], "end_turn", Usage()), asked)
    assert not completion.defect and completion.usage.input and completion.usage.output
