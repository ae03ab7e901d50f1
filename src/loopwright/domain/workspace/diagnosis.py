"""Decides whether a check fails for its environment, and which line of settings mends that.

A symptom alone proves little, since tests print anything. Each is held against facts about the owner's
machine, and becomes an obstacle only if those show a real lack.

The facts can mislead: a server of the owner's, on the port of one that a test should have started, can stop a
run wrongly. `run_anyway` is the way past that.
"""

import json
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from loopwright.domain.common.secrets import is_dotenv
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.shell import mentions
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.network import RefusedHost
from loopwright.domain.workspace.obstacles import Kind, Obstacle
from loopwright.domain.workspace.symptoms import Symptom, ports_in, read_symptoms

_MOST_FAILURES = 200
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
_DOWNLOADS = {".crates.io": "cargo fetch", ".golang.org": "go mod download"}
_STARTS_A_SERVER = re.compile(r"(?<![&>|])&(?![&>])|start-server-and-test|\bconcurrently\b")
_TEST_STARTS_A_SERVER = re.compile(r"\bPopen\(|\bserve_forever\b|\.listen\(")
_INSISTS = r"\)(?:\.await)?(?:\?|\.unwrap\(|\.expect\()"
_OPENED = re.compile(rf'(?:open|read)\w*\("([^"]+)"{_INSISTS}')
_BUILDS = re.compile(r"\b(?:build|make|tsc|compile|cmake|gcc|cc)\b")
_BUILT = re.compile(
    r"(?:^|/)(?:dist|build|target|lib|bin|esm|cjs|gen|_*generated_*)(?:/|$)"
    r"|_pb2\w*\.|[._](?:pb|gen|generated)\."
)
_WRITTEN = re.compile(r"(?:^|/)(?:out|outputs?|tmp|logs?|\.?cache|coverage|reports?|results?)/|\.log$")
_RUST_VARIABLE = re.compile(rf'\bvar\("(\w+)"{_INSISTS}')
_SERVICES = "`[services]` can start a server in the sandbox instead."
_READABLE = "The model can read what is mounted."
_RESTART = "`pass_env` takes effect after `loopwright up --restart`."
_COMMIT = "Commit it, or give --include-uncommitted."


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

    def built_files(self, package: str) -> list[AbsentFile]:
        """List the ignored files and folders that the manifest of a Node workspace's package points to."""

    def build_command(self, path: str) -> str | None:
        """Return the project's evident command for building this file."""

    def is_hidden_socket(self, path: str) -> bool: ...

    @property
    def absent_variables(self) -> Mapping[str, str]:
        """Map each variable that commands lack to the file that sets it, or to "" if the shell has it."""

    def absent_refs(self, revisions: str) -> list[str]:
        """Name the owner's branches and tags in an argument of git's that commands do not get."""

    def hidden_program(self, name: str) -> str | None:
        """Return the path of a program that the owner's PATH has and the sandbox's does not."""

    def declaration(self, package: str) -> str | None:
        """If the commit declares the package that code imports by this name, return what installs it."""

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
    examiner, found = _Examiner(failed, site, machine), dict[tuple[Kind, str], _Lack]()
    tests = defaultdict[tuple[Kind, str], dict[str, None]](dict)
    for test, message in list(failed.messages.items())[:_MOST_FAILURES]:
        for symptom in read_symptoms(message):
            for lack in examiner.examine(symptom, message):
                key = lack.kind, lack.subject
                if lack.certain and symptom.is_last_word:
                    found[key], tests[key][test] = lack, None
                else:
                    found.setdefault(key, lack._replace(certain=False))
    lacks = sorted(found.values(), key=lambda lack: not lack.certain)
    return [
        Obstacle(
            kind=lack.kind,
            subject=lack.subject,
            cause=lack.cause,
            setting=_setting(site, lack.setting, [each for each in lacks if each.certain >= lack.certain]),
            table=f"[repos.{_toml(site.origin)}]" if lack.setting else "",
            advice=lack.advice,
            tests=list(filter(None, tests[lack.kind, lack.subject])),
            certain=lack.certain,
            is_part_of_check=lack.is_part_of_check,
        )
        for lack in lacks
    ]


class _Lack(NamedTuple):
    kind: Kind
    subject: str
    cause: str
    setting: str = ""
    entry: str | int = ""
    """Adding this to the `setting` mends it."""
    advice: str = ""
    certain: bool = True
    is_part_of_check: bool = False


def _setting(site: CommandEnvironment, name: str, lacks: list[_Lack]) -> str:
    """Write a setting's whole line, since TOML takes each key once and the line replaces the present one."""
    if not name:
        return ""
    present = [site.setup] if name == "setup" else getattr(site, name)
    entries = list(dict.fromkeys(filter(None, [*present, *(e.entry for e in lacks if e.setting == name)])))
    return f"{name} = {_toml(' && '.join(map(str, entries)) if name == 'setup' else entries)}"


def _toml(value: object) -> str:
    """JSON's strings, numbers and lists are valid TOML."""
    return json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class _Examiner:
    failed: FailedCheck
    site: CommandEnvironment
    machine: Machine

    def examine(self, symptom: Symptom, message: str) -> Iterable[_Lack]:
        subject = symptom.subject
        if symptom.kind == "version":
            cause = f"was refused by a version manager ({one_line(subject, 200)})"
            advice = "Install, select or trust that version in your checkout, from your own shell."
            return [_Lack("version", subject, cause, advice=advice)] if "" in self.failed.messages else []
        return {
            "port": lambda port: self._port(port, message),
            "host": lambda _: self._host(message),
            "socket": self._socket,
            "file": self._file,
            "variable": self._variable,
            "package": self._package,
            "library": self._library,
            "program": self._program,
            "ref": self._ref,
        }[symptom.kind](subject)

    def _port(self, named: str, message: str) -> Iterator[_Lack]:
        listening, command = self.machine.listening_ports, self.failed.command
        never = {each.host for each in self.failed.refused if "forward_ports" not in each.reason}
        certain = not (_STARTS_A_SERVER.search(command) or _TEST_STARTS_A_SERVER.search(message))
        for port in [named] if named else self._likely_ports(message):
            is_shared = not self.site.is_proxied or int(port) in self.site.forward_ports
            if f"localhost:{port}" in never or (is_shared if port in listening else port not in _SERVERS):
                continue
            cause = f"needs your server on port {port}, and the sandbox has a localhost of its own"
            advice = _SERVICES
            if port not in listening:
                cause = f"needs a server on port {port}, and none is running"
                advice = f"Start the server. {_SERVICES}"
            kind: Kind = "port" if port in listening else "server"
            yield _Lack(kind, port, cause, "" if is_shared else "forward_ports", int(port), advice, certain)

    def _likely_ports(self, message: str) -> list[str]:
        """Find the owner's servers that an error may mean when it names no port."""
        listening = self.machine.listening_ports
        usual = [port for port, name in _SERVERS.items() if name in message.lower()]
        likely = [port for port in (*usual, *ports_in(self.failed.command)) if port in listening]
        written = likely or ports_in("\n".join(self.machine.lines_with(listening)))
        return [port for port in written if port in listening]

    def _host(self, message: str) -> Iterator[_Lack]:
        hosts = [each.host for each in self.failed.refused if "`allow_hosts`" in each.reason]
        meant = [host for host in hosts if host.partition(":")[0] in message] or hosts
        for host in (host for host in meant if not host.endswith(".invalid")):
            download = next((how for name, how in _DOWNLOADS.items() if f".{host}".endswith(name)), "")
            cause = f"needs {host}, which the sandbox refused"
            yield _Lack("host", host, cause, "setup" if download else "allow_hosts", download or host)

    def _socket(self, path: str) -> Iterator[_Lack]:
        if self.machine.is_hidden_socket(path) and self._may_tell(path):
            cause = f"needs your server's socket {path}, which the sandbox does not show"
            advice = "A mounted socket gives commands all that its server allows."
            yield _Lack("socket", path, cause, "mounts", path, advice)

    def _file(self, named: str, is_output: bool = False) -> Iterator[_Lack]:
        ignored = self.machine.ignored_files
        for meant in [named] if named else _OPENED.findall("\n".join(self.machine.lines_with(ignored))):
            if not ((absent := self.machine.absent_file(meant)) and self._may_tell(absent.path)):
                continue
            path = absent.path
            is_built = absent.why == "ignored" and (is_output or _BUILT.search(path))
            # The checkout may only hold what an earlier run of the check wrote.
            is_written = absent.why != "outside" and _WRITTEN.search(path)
            certain = not (is_written or (is_built and _BUILDS.search(self.failed.command)))
            if absent.why == "untracked":
                cause, advice = f"needs {path}, which is not committed", _COMMIT
                is_named = mentions(self.failed.command, posixpath.basename(path))
                yield _Lack("file", path, cause, advice=advice, certain=certain, is_part_of_check=is_named)
            elif is_built:
                yield _Lack(
                    "file",
                    path,
                    f"needs {path}, which git ignores",
                    advice=self._to_build(absent),
                    certain=certain,
                )
            else:
                why = "git ignores" if absent.why == "ignored" else "is outside the repository"
                cause = f"needs {path}, which {why}"
                yield _Lack("file", path, cause, "mounts", absent.mount, _READABLE, certain)

    def _to_build(self, absent: AbsentFile) -> str:
        """A mount is no remedy here, since the checks would test the owner's build and not the result."""
        if not (build := self.machine.build_command(absent.path)):
            otherwise = f"Only if it is not built from your code, name {_toml(absent.mount)} in `mounts`."
            return f"Have the check build it first. {otherwise}"
        check = f"{build} && {self.failed.command}"
        return f"Have the check build it, with --check or in loopwright.toml: `checks = {_toml([check])}`."

    def _variable(self, named: str) -> Iterator[_Lack]:
        absent = self.machine.absent_variables
        for name in [named] if named else _RUST_VARIABLE.findall("\n".join(self.machine.lines_with(absent))):
            if name in absent and self._may_tell(name):
                cause = f"needs the variable {name}, which only {absent[name] or 'your shell'} has"
                if is_dotenv(posixpath.basename(absent[name])):
                    yield _Lack("variable", name, cause, "mounts", absent[name], _READABLE)
                else:
                    advice = f"Export it in your shell too. {_RESTART}" if absent[name] else _RESTART
                    yield _Lack("variable", name, cause, "pass_env", name, advice)

    def _package(self, name: str) -> Iterator[_Lack]:
        if built := self.machine.built_files(name):
            yield from (lack for each in built for lack in self._file(each.path, is_output=True))
        elif not self.failed.is_changed and (declared := self.machine.declaration(name)):
            cause = f"needs the package {name}, which is declared and not installed"
            advice = "Installing it in your checkout's environment works too."
            yield _Lack("package", name, cause, "setup", declared, advice)

    def _library(self, name: str) -> Iterator[_Lack]:
        stem = name.partition(".so")[0]
        if any(map(self.machine.has_source, (stem, stem.removeprefix("lib")))):
            return
        cause = f"needs the shared library {name}, which was not found"
        if self.machine.absent_variables.get("LD_LIBRARY_PATH") == "":
            advice = f"Name that variable's folders in `mounts`. {_RESTART}"
            yield _Lack("library", name, cause, "pass_env", "LD_LIBRARY_PATH", advice)
        else:
            advice = "Install it on this machine. If it is there, name its folder in `mounts`."
            yield _Lack("library", name, cause, advice=advice)

    def _program(self, name: str) -> Iterator[_Lack]:
        if (path := self.machine.hidden_program(name)) and self._may_tell(name):
            cause = f"needs {path}, which is on your PATH and not in the sandbox"
            yield _Lack("program", name, cause, "mounts", path.removeprefix(f"{self.site.repo}/"))

    def _ref(self, revisions: str) -> Iterator[_Lack]:
        for name in filter(self._may_tell, self.machine.absent_refs(revisions)):
            start = f"git rev-parse -q --verify {shlex.quote(name)} >/dev/null &&"
            advice = f"Commands get the branches and tags that a check names, so begin it with `{start}`."
            yield _Lack("ref", name, f"needs {name}, which only your repository has", advice=advice)

    def _may_tell(self, subject: str) -> bool:
        """A model's code must not learn what the owner has by failing on guessed names."""
        return not self.failed.is_changed or bool(self.machine.lines_with([posixpath.basename(subject)]))
