"""The service, against a fake `systemctl`. No test reaches a real systemd."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from forking import loopwright

from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.stack.service import SystemdService, render_unit
from loopwright.domain.common.errors import LoopwrightError

ODD = '/opt/a b/100%h/$HOME/it\'s "x"\\'


@pytest.fixture(autouse=True)
def systemctl(script, monkeypatch):
    """Returns the file in which the fake notes its calls."""
    fake = script("systemctl", 'echo "$*" >> "$0.calls"; [ "$2" != show ] || echo active')
    monkeypatch.setenv("PATH", f"{fake.parent}:{os.environ['PATH']}")
    return Path(f"{fake}.calls")


@pytest.fixture
def key_command(settings):
    settings.home.mkdir()
    (settings.home / "config.toml").write_text('api_key_command = "echo secret-printed"')


def test_install_status_and_uninstall(settings, key_command, systemctl):
    service = SystemdService(settings)
    assert loopwright("service", "status").returncode == 1
    installed = loopwright("service", "install", ANTHROPIC_API_KEY="secret-variable")
    assert "loginctl enable-linger" in installed.stdout
    assert "secret-" not in service.path.read_text()
    assert f"--user enable {service.name}\n--user restart {service.name}" in systemctl.read_text()
    assert json.loads(loopwright("service", "status", "--json").stdout)["state"] == "active"

    assert "Removed" in loopwright("service", "uninstall").stdout
    assert f"--user disable --now {service.name}" in systemctl.read_text()
    assert not service.path.exists()
    assert SystemdService(settings.model_copy(update={"home": settings.home / "other"})).name != service.name


@pytest.mark.parametrize(
    ("config", "variables", "remedy"),
    [
        ("", {"ANTHROPIC_API_KEY": "dummy"}, "set api_key_command"),
        ("", {"LOOPWRIGHT_API_KEY_COMMAND": "echo dummy"}, "config.toml"),
        ('api_key_command = "true"', {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}, "environment.d"),
        ('provider = "foundry"', {"ANTHROPIC_FOUNDRY_API_KEY": "dummy"}, "environment.d"),
    ],
)
def test_access_that_only_this_shell_has_is_refused(settings, config, variables, remedy):
    settings.home.mkdir()
    (settings.home / "config.toml").write_text(config)
    refused = loopwright("service", "install", **variables)
    assert (refused.returncode, remedy in refused.stderr) == (2, True)
    assert not SystemdService(settings).path.exists()


def test_no_user_systemd_is_refused(settings, script):
    script("systemctl", "echo 'Failed to connect to bus' >&2; exit 1")
    with pytest.raises(LoopwrightError, match=r"(?s)connect to bus.*loopwright up"):
        SystemdService(settings).install()


def test_paths_stay_text_in_the_unit():
    unit = render_unit([ODD], {"PLACE": ODD})
    assert r'''ExecStart=/usr/bin/env "/opt/a b/100%%h/$$HOME/it's \"x\"\\"''' in unit
    assert r'''Environment="PLACE=/opt/a b/100%%h/$HOME/it's \"x\"\\"''' in unit
    with pytest.raises(LoopwrightError, match="printable"):
        render_unit(["python"], {"PLACE": "/a\nb"})


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(tmp_path):
    unit = tmp_path / "loopwright-test.service"
    unit.write_text(render_unit([ODD, "-P"], {"PLACE": ODD}))
    # Offline, and with no runtime folder or bus of a real session.
    environ = {"PATH": os.defpath, "HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = [shutil.which("systemd-analyze"), "--user", "--generators=no", "--man=no", "verify", unit]
    done = subprocess.run(command, capture_output=True, text=True, env=environ)
    assert done.returncode == 0, done.stderr
    assert unit.name not in done.stderr


def test_the_keeper_revives_a_killed_stack_but_not_a_stopped_one(settings, key_command):
    stack = Stack(settings)
    stack.allow_revival()
    stack.down()
    assert stack.revive() is None
    assert loopwright("service", "install").returncode == 0
    assert not stack.stopped_by_user
    unit = SystemdService(settings).path.read_text()
    environ = dict(shlex.split(line)[0].split("=", 1) for line in re.findall("Environment=(.*)", unit))
    command = shlex.split(re.search("ExecStart=(.*)", unit)[1])

    def serving(unlike):
        while (info := stack.find()) is None or info.worker_pid == unlike:
            assert keeper.poll() is None
            time.sleep(0.05)
        return info

    first = stack.up()
    keeper = subprocess.Popen(command, env=environ | {"HOME": os.environ["HOME"]})
    try:
        for pid in (first.server_pid, first.worker_pid):
            os.kill(pid, signal.SIGKILL)
        revived = serving(unlike=first.worker_pid)
        assert revived.server_pid != first.server_pid and revived.has_key
        stack.down()
        assert stack.revive() is None
        assert "stopped by" in loopwright("service", "status").stdout
        assert stack.server.alive() is None and keeper.poll() is None
    finally:
        keeper.kill()
        keeper.wait()
