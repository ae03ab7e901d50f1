import pytest

from loopwright import LoopwrightError
from loopwright import settings as settings_module
from loopwright.settings import load_settings


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path))
    return lambda name, text, encoding="utf-8": (tmp_path / name).write_text(text, encoding)


def test_each_source_outranks_the_next(write, tmp_path, monkeypatch):
    write("config.toml", "budget = 1\nmax_stalls = 1\nmax_turns = 1\nmax_iterations = 1\ntiers.expert = 'a'")
    write(
        "loopwright.toml", "max_stalls = 2\nmax_turns = 2\nmax_iterations = 2\ntiers.worker = 'b'", "utf-16"
    )
    monkeypatch.setenv("LOOPWRIGHT_MAX_TURNS", "3")
    monkeypatch.setenv("LOOPWRIGHT_MAX_ITERATIONS", "3")
    monkeypatch.setenv("LOOPWRIGHT_TIERS__GRADER", "c")
    found = load_settings(tmp_path, max_iterations=4)

    assert (found.budget, found.max_stalls, found.max_turns, found.max_iterations) == (1, 2, 3, 4)
    assert found.tiers == {"expert": "a", "worker": "b", "grader": "c"}


@pytest.mark.parametrize(
    "line",
    [
        "sandbox = 'none'",
        "budget = 500",
        "models.x.input = 0",
        "bwrap_path = 'x'",
        "allow_hosts = ['a.example']",
        "forward_ports = [5432]",
        "repos.'/a'.network = true",
        "open_server = true",
    ],
)
def test_a_repository_cannot_widen_its_own_powers(write, tmp_path, line):
    write("loopwright.toml", line)
    with pytest.raises(LoopwrightError, match="may not decide"):
        load_settings(tmp_path)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("bugdet = 1", "Did you mean `budget`"),
        ("budget = nan", "`budget`"),
        ("a = ", "line 1|TOML"),
        ("allow_hosts = ['https://a.example/v1']", "no scheme or path"),
        ("allow_hosts = ['*']", "not a host"),
        ("allow_hosts = ['localhost']", "forward_ports"),
        ("forward_ports = [70000]", "forward_ports"),
        ("repos.api.network = true", "whole path"),
        ("repos.'/a'.api_key_command = 'x'", "Move it to the top"),
        ("forward_ports = [true]", "valid integer"),
        ("repos.'/a'.alow_hosts = []", "Did you mean `allow_hosts`"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(write, text, named):
    write("config.toml", text)
    with pytest.raises(LoopwrightError, match=f"config.toml.*({named})"):
        load_settings()


def test_a_table_for_one_repository_applies_to_it_alone(write, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path)
    write("loopwright.toml", "max_turns = 2")
    tables = f"""
        allow_hosts = ["all.example"]
        repos."{tmp_path}/link/" = {{allow_hosts = ["one.example"], forward_ports = [5432], max_turns = 3}}
        repos."{tmp_path}".budget = 1
        repos."https://host.example/api.git".forward_ports = [6379]
    """
    write("config.toml", tables)
    this, other = load_settings(tmp_path), load_settings(tmp_path / "other")
    assert (this.allow_hosts, this.forward_ports, this.max_turns) == (
        ["all.example", "one.example"],
        [5432],
        3,
    )
    assert this.budget == 1
    assert (other.allow_hosts, other.forward_ports) == (["all.example"], [])
    assert load_settings(tmp_path, "https://host.example/api").forward_ports == [6379]


def test_a_misspelt_variable_is_not_ignored(monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_BUGDET", "1")
    with pytest.raises(LoopwrightError, match="LOOPWRIGHT_BUDGET"):
        load_settings()


def test_users_add_models_and_correct_prices(write):
    write(
        "config.toml",
        "model = 'mine'\nmodels.mine = {input = 1, output = 2}\nmodels.claude-haiku-5-5.input = 9",
    )
    models = load_settings().lineup.models
    assert (models["mine"].output, models["claude-haiku-5-5"].input, models["claude-haiku-5-5"].output) == (
        2,
        9,
        0.5,
    )


def test_each_variable_reads_as_the_library_for_lists_and_tables_would_read_it(monkeypatch):
    for name, field in settings_module.Settings.model_fields.items():
        if not settings_module._has_parts(field.annotation):
            monkeypatch.setenv(f"LOOPWRIGHT_{name.upper()}", "[1]")
    plain = settings_module._read_environment()
    assert plain["budget"] == "[1]" and "checks" not in plain
    monkeypatch.setenv("LOOPWRIGHT_CHECKS", '["true"]')
    assert settings_module._read_environment() == plain | {"checks": ["true"]}
