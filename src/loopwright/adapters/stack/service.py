"""A systemd user unit that keeps a home's stack running.

The unit runs a keeper, not the server and the worker themselves. The keeper starts them as any
command does, under the launch lock, so systemd never competes with `up`, `down` or `worker`.
"""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence

import platformdirs

from loopwright.adapters.llm import credentials
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.launcher import Stack, path_variables
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings

_UNIT = """\
# Written by `loopwright service install`, which overwrites any edit.
[Unit]
Description=loopwright server and worker
StartLimitIntervalSec=0

[Service]
ExecStart={command}
{environment}
Restart=always
RestartSec=2
# A run's command that exhausts memory must not take the stack with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""

# The worker needs these. Any may be secret, so the unit copies none from the shell.
_WORKER_SETTINGS = ("LOOPWRIGHT_PROVIDER", "LOOPWRIGHT_API_KEY_COMMAND", "LOOPWRIGHT_NOTIFY")


class ServiceStatus(Record):
    unit: str
    path: str
    installed: bool
    state: str
    """This is systemd's `ActiveState` for the keeper."""
    serving: bool
    stopped_by_user: bool


class SystemdService:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.name = f"loopwright-{hashlib.sha256(bytes(settings.home.resolve())).hexdigest()[:12]}.service"
        try:
            self.path = platformdirs.user_config_path() / "systemd" / "user" / self.name
        except RuntimeError:
            raise LoopwrightError(
                "This user has no home folder, so systemd has no units for them. Use `loopwright up`."
            ) from None

    def install(self) -> None:
        if not stack_for(self._settings).is_embedded:
            raise LoopwrightError(
                "The service keeps the embedded stack up, and this shell names a cluster. "
                "Give `loopwright worker` a unit of your own."
            )
        self._check_access(dict(re.findall(r"^(\w+)=(.*)$", _systemctl("show-environment"), re.MULTILINE)))
        # PATH lets the worker find git and the key command where this shell does.
        variables = path_variables(self._settings) | {"PATH": os.environ.get("PATH", os.defpath)}
        keeper = [sys.executable, "-P", "-m", "loopwright.adapters.stack.keeper"]
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(render_unit(keeper, variables), encoding="utf-8")
        except OSError as error:
            raise LoopwrightError(f"Cannot write the unit: {error}. Check that path's permissions.") from None
        _systemctl("daemon-reload")
        _systemctl("enable", self.name)
        Stack(self._settings).allow_revival()
        _systemctl("restart", self.name)

    def uninstall(self) -> bool:
        """Remove the unit, which stops its processes, and return whether there was one."""
        if not self.path.exists():
            return False
        _systemctl("disable", "--now", self.name)
        self.path.unlink(missing_ok=True)
        _systemctl("daemon-reload")
        return True

    def status(self) -> ServiceStatus:
        installed, stack = self.path.exists(), Stack(self._settings)
        state = _systemctl("show", "--property=ActiveState", "--value", self.name) if installed else "absent"
        return ServiceStatus(
            unit=self.name,
            path=str(self.path),
            installed=installed,
            state=state,
            serving=stack.find() is not None,
            stopped_by_user=stack.stopped_by_user,
        )

    def _check_access(self, inherited: Mapping[str, str]) -> None:
        """`inherited` is what systemd gives its services, which is not this shell's environment."""
        provider, config = self._settings.provider, self._settings.home / "config.toml"
        credentials.require_extra(provider)
        if names := _only_in_this_shell(_WORKER_SETTINGS, inherited):
            raise LoopwrightError(
                f"The service would not see this shell's {names}. "
                f"Move each to {config}, unset it here, and install again."
            )
        if not credentials.has_credentials(self._settings, inherited):
            raise LoopwrightError(
                "The service would have no API key: it does not see this shell's "
                f"{credentials.KEY_VARIABLE}, and its unit never holds one. "
                f"In {config}, set api_key_command to a command that prints the key, and install again."
            )
        needed = (credentials.endpoint_variable(provider), *credentials.account_variables(provider))
        needed += tuple(credentials.model_variables(self._settings))
        if names := _only_in_this_shell(needed, inherited):
            raise LoopwrightError(
                f"The service would not see this shell's {names}. Set each in "
                f"{platformdirs.user_config_path() / 'environment.d' / 'loopwright.conf'} (mode 0600), "
                "run `systemctl --user daemon-reload`, and install again."
            )


def why_unattended(settings: Settings) -> str:
    """Warn that nothing keeps the stack up for routines, and say what would. Return "" if something does."""
    if not stack_for(settings).is_embedded:
        return (
            "On a cluster, routines fire only while a `loopwright worker` runs, and nothing keeps one up. "
            "Give it a unit of your own; `loopwright service install` is for the embedded stack."
        )
    lead = "Nothing will keep the stack up, and routines fire only while it is."
    try:
        _systemctl("show-environment")
        status = SystemdService(settings).status()
    except LoopwrightError:
        return (
            f"{lead} `loopwright service install` would, but there is no systemd user session here. "
            "Log in directly to get one, or run `loopwright up` after each reboot."
        )
    if not status.installed:
        return f"{lead} Run `loopwright service install`."
    if status.state not in ("active", "activating"):
        return f"{lead} Its service is {status.state}: run `loopwright service install` again."
    if _lingers():
        return ""
    return "The service stops when you log out, and routines with it. Run `loginctl enable-linger`."


def _lingers() -> bool:
    command = ["loginctl", "show-user", str(os.getuid()), "--property=Linger", "--value"]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.stdout.strip() == b"yes"


def render_unit(command: Sequence[str], variables: Mapping[str, str]) -> str:
    # systemd allows no quote or backslash in a program's own path, so the program is `env`.
    # It expands $ in a command's arguments, but not in Environment=.
    arguments = " ".join(_quote(word).replace("$", "$$") for word in command)
    environment = (f"Environment={_quote(f'{name}={value}')}" for name, value in variables.items())
    return _UNIT.format(command=f"/usr/bin/env {arguments}", environment="\n".join(environment))


def _quote(word: str) -> str:
    if not word.isprintable():
        raise LoopwrightError(f"A systemd unit cannot hold {word!r}. Use a path of printable characters.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def _only_in_this_shell(names: Collection[str], inherited: Collection[str]) -> str:
    return ", ".join(name for name in names if os.environ.get(name) and name not in inherited)


def _systemctl(*arguments: str) -> str:
    command = ["systemctl", "--user", *arguments]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=120
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    else:
        if done.returncode == 0:
            return done.stdout.strip()
        cause = done.stderr.strip() or f"exit status {done.returncode}"
    raise LoopwrightError(
        f"`{' '.join(command)}` failed: {cause}\n"
        "The service needs a systemd user session. Log in directly (not through su or sudo), or run "
        "`loginctl enable-linger`. Without systemd, run `loopwright up` after each reboot."
    )
