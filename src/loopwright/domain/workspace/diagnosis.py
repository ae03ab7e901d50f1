"""Decides whether a check fails for its environment, and which line of settings mends that.

A symptom alone proves little, since tests print anything. Each is held against facts about the owner's
machine, and becomes an obstacle only if those show a real lack.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.guard.results import listed
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.network import RefusedHost
from loopwright.domain.workspace.symptoms import Kind, Symptom, ports_in, read_symptoms

CANNOT_PASS = "cannot pass in this environment"
"""A reason with these words blames the environment, so nothing is learned from the run."""

_MOST_FAILURES, _MOST_NAMED = 200, 3
_SERVERS = {
    "5432": "postgres",
    "3306": "mysql",
    "6379": "redis",
    "27017": "mongo",
    "5672": "amqp",
    "9200": "elasticsearch",
    "11211": "memcache",
    "9092": "kafka",
}
_DOWNLOADS = {"crates.io": "cargo fetch", "golang.org": "go mod download"}
_STARTS_A_SERVER = re.compile(r"(?<![&>|])&(?![&>])|start-server-and-test|\bconcurrently\b")
_BUILDS = re.compile(r"\b(?:build|make|tsc|compile|cmake|gcc|cc)\b")
_BUILT = re.compile(r"(?:^|/)(?:dist|build|target|lib|bin)/")
_WRITTEN = re.compile(r"(?:^|/)(?:out|outputs?|tmp|logs?|\.?cache|coverage|reports?|results?)/|\.log$")
_WITHOUT = r"mock|stub|fake|offline|hermetic|without (?:an? |the )?(?:\w+ )?(?:server|network|database)"
_FAILURES: dict[Kind, str] = {
    "port": rf"connection ?(?:is |was )?refused|refused connection|ECONNREFUSED|{_WITHOUT}",
    "socket": rf"connection ?refused|unix socket|{_WITHOUT}",
    "host": rf"\bDNS\b|name resolution|ENOTFOUND|gaierror|{_WITHOUT}",
    "file": r"FileNotFound|ENOENT|no such file|file not found|missing file",
    "variable": r"environment variable|\benv var",
    "package": r"ModuleNotFound|ImportError|no module named|cannot find module|missing (?:dependenc|package)",
    "library": r"shared (?:librar|object)",
}


class Obstacle(Record):
    """Something that a check lacks, and that no change to the code would give it."""

    kind: Kind
    subject: str
    cause: str
    remedy: str
    setting: str = ""
    """This line of the user's config.toml mends it."""
    tests: list[str] = []
    certain: bool = True
    """An obstacle that is only likely is worth a warning, and stops nothing."""

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}"

    def is_named_in(self, goal: str) -> bool:
        """Tell whether the goal speaks of the thing, of the failure or of a test that it fails."""
        names = [self.subject.lstrip("-")]
        if self.kind in ("file", "socket"):
            names.append(posixpath.basename(self.subject))
        for test in self.tests:
            name = test.rpartition("::")[2].partition("[")[0]
            # A test may be called "works", which any goal could say.
            names.append(name if re.search(r"[_./]|[a-z][A-Z]| .* ", name) else test)
        words = (rf"(?<![\w-]){re.escape(name)}(?![\w-])" for name in names if name)
        return bool(re.search("|".join([*words, _FAILURES.get(self.kind, "(?!)")]), goal, re.IGNORECASE))


class AbsentFile(NamedTuple):
    path: str
    mount: str
    """`mounts` should name this: the file, or the ignored folder that holds it."""
    why: Literal["ignored", "untracked", "outside"]


class Machine(Protocol):
    """What the owner's machine has and the sandbox lacks. Only the facts that a symptom needs are asked."""

    @property
    def listening_ports(self) -> Collection[str]: ...

    def absent_file(self, path: str) -> AbsentFile | None:
        """Find the owner's file or folder that a command meant by `path`, if commands do not get it."""

    @property
    def ignored_files(self) -> Collection[str]:
        """List the checkout's ignored files that commands do not get."""

    def is_hidden_socket(self, path: str) -> bool: ...

    @property
    def absent_variables(self) -> Mapping[str, str]:
        """Map each variable that commands do not get to its .env file, or to "" if the shell has it."""

    def hidden_program(self, name: str) -> str | None:
        """Return the path of a program that the owner's PATH has and the sandbox's does not."""

    def declaring_file(self, package: str) -> str | None:
        """Return the commit's file that declares the package, by the name that code imports."""

    def has_source(self, name: str) -> bool:
        """Tell whether the commit has a file or folder of this name, with any extension."""

    def lines_with(self, words: Iterable[str]) -> list[str]:
        """Return the lines of the base commit's code that hold any of these words."""


@dataclass(frozen=True)
class FailedCheck:
    command: str
    messages: Mapping[str, str]
    """Each failing test's message. The key "" has the output, if no test accounts for the failure."""
    refused: Collection[RefusedHost] = ()
    is_changed: bool = False
    """The code is not the base commit's, so a model may have written what it prints."""


def find_obstacles(failed: FailedCheck, site: CommandEnvironment, machine: Machine) -> list[Obstacle]:
    """Return what the check lacks, with the certain obstacles first."""
    examiner, found = _Examiner(failed, site, machine), dict[tuple[Kind, str], Obstacle]()
    for test, message in list(failed.messages.items())[:_MOST_FAILURES]:
        for symptom in read_symptoms(message):
            for new in examiner.examine(symptom, message):
                new.certain &= symptom.is_last_word
                known = found.get((new.kind, new.subject))
                if not known or new.certain > known.certain:
                    known = found[new.kind, new.subject] = new
                if test and test not in known.tests and new.certain == known.certain:
                    known.tests.append(test)
    return sorted(found.values(), key=lambda obstacle: not obstacle.certain)


def blame(command: str, obstacles: Iterable[Obstacle], goal: str) -> str | None:
    """Name the obstacles that must stop a run with this goal, with their remedies."""
    stopping = [each for each in obstacles if each.certain and not each.is_named_in(goal)]
    if not stopping:
        return None
    first, *others = list({each.remedy: each for each in reversed(stopping)}.values())[::-1][:_MOST_NAMED]
    tests = list(dict.fromkeys(test for each in stopping for test in each.tests))
    parts = [f"The check `{one_line(command)}` {CANNOT_PASS}: {first}", *(f"Also, {each}" for each in others)]
    if tests:
        parts.append(f"It fails {listed(tests, 3)}; --allow-failing exempts a test.")
    if first.kind != "command":
        parts.append("If the goal is to mend this, or the cause is another, give --run-anyway.")
    return " ".join(parts)


@dataclass(frozen=True)
class _Examiner:
    failed: FailedCheck
    site: CommandEnvironment
    machine: Machine

    def examine(self, symptom: Symptom, message: str) -> Iterator[Obstacle]:
        subject = symptom.subject
        match symptom.kind:
            case "port":
                yield from self._port(subject, message)
            case "host":
                yield from self._host(message)
            case "socket":
                yield from self._socket(subject)
            case "file":
                yield from self._file(subject)
            case "variable":
                yield from self._variable(subject)
            case "package":
                yield from self._package(subject)
            case "library":
                yield from self._library(subject)
            case "program":
                yield from self._program(subject)
            case "version" if "" in self.failed.messages:
                cause = f"a version manager refused it ({one_line(subject, 200)})"
                remedy = "Install, select or trust that version in your checkout, from your own shell."
                yield Obstacle(kind="version", subject=one_line(subject, 200), cause=cause, remedy=remedy)

    def _port(self, named: str, message: str) -> Iterator[Obstacle]:
        listening = self.machine.listening_ports
        # A driver's error may leave out its usual port, and many errors name no port at all.
        usual = [port for port, name in _SERVERS.items() if name in message.lower()]
        ports = [named] if named else usual or ports_in(self.failed.command)
        ports = ports or [
            p for p in ports_in("\n".join(self.machine.lines_with(listening))) if p in listening
        ]
        never = {each.host for each in self.failed.refused if "forward_ports" not in each.reason}
        for port in ports:
            is_shared = not self.site.is_proxied or int(port) in self.site.forward_ports
            if f"localhost:{port}" in never or (is_shared if port in listening else port not in _SERVERS):
                continue
            setting = "" if is_shared else _line("forward_ports", [*self.site.forward_ports, int(port)])
            steps = [self._put(setting)] if setting else []
            if port in listening:
                cause = f"it needs your server on port {port}, and the sandbox has a localhost of its own"
            else:
                cause = f"it needs a server on port {port}, and none is running"
                steps.insert(0, "Start it.")
            steps.append("Or have the sandbox start its own, with `[services]`.")
            certain = not _STARTS_A_SERVER.search(self.failed.command)
            remedy = " ".join(steps)
            yield Obstacle(
                kind="port", subject=port, cause=cause, remedy=remedy, setting=setting, certain=certain
            )

    def _host(self, message: str) -> Iterator[Obstacle]:
        allowable = [each.host for each in self.failed.refused if "`allow_hosts`" in each.reason]
        hosts = [host for host in allowable if not host.endswith(".invalid")]
        for host in [host for host in hosts if host.partition(":")[0] in message] or hosts:
            setting = _line("allow_hosts", list(dict.fromkeys([*self.site.allow_hosts, *hosts])))
            for command in (
                command for name, command in _DOWNLOADS.items() if f".{host}".endswith(f".{name}")
            ):
                setting = _line("setup", " && ".join(filter(None, (self.site.setup, command))))
            yield self._mended_by(setting, "host", host, f"it needs {host}, which the sandbox refused")

    def _socket(self, path: str) -> Iterator[Obstacle]:
        if self.machine.is_hidden_socket(path) and self._may_tell(path):
            cause = f"it needs your server's socket {path}, which the sandbox does not show"
            after = "Commands can then do all that the server allows. Or use `[services]`."
            yield self._mended_by(self._mounting(path), "socket", path, cause, after)

    def _file(self, named: str) -> Iterator[Obstacle]:
        for path in [named] if named else self._in_the_code(self.machine.ignored_files):
            if not ((absent := self.machine.absent_file(path)) and self._may_tell(absent.path)):
                continue
            path, after = absent.path, "The model can then read it."
            if absent.why == "untracked":
                cause = f"it needs {path}, which is not committed"
                remedy = "Commit it, or give --include-uncommitted."
                obstacle = Obstacle(kind="file", subject=path, cause=cause, remedy=remedy)
            else:
                why = "git ignores" if absent.why == "ignored" else "is outside the repository"
                cause = f"it needs {path}, which {why}, so commands do not get it"
                if _BUILT.search(path):
                    after = "If it is built from your code, have the check build it instead."
                obstacle = self._mended_by(self._mounting(absent.mount), "file", path, cause, after)
            # The checkout may only hold what an earlier run of the check wrote.
            is_output = _WRITTEN.search(path) or (_BUILT.search(path) and _BUILDS.search(self.failed.command))
            obstacle.certain = absent.why == "outside" or not is_output
            yield obstacle

    def _variable(self, named: str) -> Iterator[Obstacle]:
        absent = self.machine.absent_variables
        if named:
            names = [named] if named in absent and self._may_tell(named) else []
        else:
            code = "\n".join(self.machine.lines_with(absent))
            names = [name for name in re.findall(r'\bvar\("(\w+)"\)', code) if name in absent]
        for name in names:
            cause = (
                f"it needs the variable {name}, which {absent[name] or 'your shell'} sets and commands lack"
            )
            if absent[name]:
                yield self._mended_by(self._mounting(absent[name]), "variable", name, cause)
            else:
                setting = _line("pass_env", [*self.site.pass_env, name])
                yield self._mended_by(setting, "variable", name, cause, "Then run `loopwright up --restart`.")

    def _package(self, name: str) -> Iterator[Obstacle]:
        if not self.failed.is_changed and (manifest := self.machine.declaring_file(name)):
            cause = f"it needs the package {name}, which {manifest} declares and is not installed"
            setting = _line("setup", " && ".join(filter(None, (self.site.setup, _installer(manifest, name)))))
            after = "Or install it in your checkout's environment."
            yield self._mended_by(setting, "package", name, cause, after)

    def _library(self, name: str) -> Iterator[Obstacle]:
        stem = name.partition(".so")[0]
        if any(map(self.machine.has_source, (stem, stem.removeprefix("lib")))):
            return
        cause = f"it needs the shared library {name}, which was not found"
        if self.machine.absent_variables.get("LD_LIBRARY_PATH") == "":
            setting = _line("pass_env", [*self.site.pass_env, "LD_LIBRARY_PATH"])
            after = "Name that variable's folders in `mounts`, then run `loopwright up --restart`."
            yield self._mended_by(setting, "library", name, cause, after)
        else:
            remedy = "Install it on this machine. If it is there, name its folder in `mounts`."
            yield Obstacle(kind="library", subject=name, cause=cause, remedy=remedy)

    def _program(self, name: str) -> Iterator[Obstacle]:
        if (path := self.machine.hidden_program(name)) and self._may_tell(name):
            cause = f"it needs {path}, which is on your PATH and not in the sandbox"
            yield self._mended_by(self._mounting(path), "program", name, cause)

    def _may_tell(self, subject: str) -> bool:
        """A model's code must not learn what the owner has by failing on guessed names."""
        return not self.failed.is_changed or bool(self.machine.lines_with([posixpath.basename(subject)]))

    def _in_the_code(self, words: Collection[str]) -> list[str]:
        code = "\n".join(self.machine.lines_with(words))
        return [word for word in words if f'{word}"' in code or f"{word}'" in code]

    def _mounting(self, path: str) -> str:
        return _line("mounts", [*self.site.mounts, path.removeprefix(f"{self.site.repo}/")])

    def _put(self, setting: str) -> str:
        return f"Put `{setting}` under `[repos.{_toml(self.site.origin)}]` in your config.toml."

    def _mended_by(self, setting: str, kind: Kind, subject: str, cause: str, after: str = "") -> Obstacle:
        remedy = f"{self._put(setting)} {after}".strip()
        return Obstacle(kind=kind, subject=subject, cause=cause, remedy=remedy, setting=setting)


def _installer(manifest: str, name: str) -> str:
    raise NotImplementedError


def _line(name: str, value: object) -> str:
    return f"{name} = {_toml(value)}"


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are valid TOML."""
    return json.dumps(value, ensure_ascii=False)
