"""What the user's settings add to a command's reach: variables, mounts, devices and the network."""

import contextlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dotenv.parser import parse_stream

from loopwright.account import user_home
from loopwright.adapters.host.files import decode
from loopwright.adapters.sandbox import indexes, proxy
from loopwright.adapters.sandbox.contract import Mount
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import dotenv_secrets, is_dotenv
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.network import Endpoint, NetworkPolicy, read_pattern

_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"),
)
_ASSIGNMENT = re.compile(
    r"""(?P<name>\w+)\s*=\s*(?:(["'])(?P<quoted>.*?)(?:\2|\s+#[^"']*$|\s*$)|(?P<bare>[^\s;]+))""", re.DOTALL
)


def passed_variables(site: CommandEnvironment) -> dict[str, str]:
    """Read the values from this process, so that no history or store ever holds one."""
    if missing := [name for name in site.pass_env if name not in os.environ]:
        raise LoopwrightError(
            f"The settings pass {missing[0]} to commands, but it is not set where loopwright's worker runs. "
            "Export it, then run `loopwright up --restart`."
        )
    return {name: os.environ[name] for name in site.pass_env}


def secrets_of(site: CommandEnvironment) -> dict[str, str]:
    """Return what to mask: the passed variables, and the values in mounted .env files."""
    found: dict[str, str] = {}
    for path in _mounted(site):
        if is_dotenv(path.name):
            found |= {
                f"{name} of {path.name}" if name in found or name in site.pass_env else name: value
                for name, value in dotenv_values(path).items()
            }
    return found | {name: os.environ.get(name, "") for name in (*site.pass_env, *site.setup_env)}


def dotenv_values(path: Path) -> dict[str, str]:
    """Return the secrets in a .env file, by name. A file that cannot be read has none."""
    data = b""
    with contextlib.suppress(OSError):
        data = path.read_bytes() if path.is_file() else b""
    try:
        file = decode(data)
    except LoopwrightError:  # One damaged line must not leave the other values unmasked.
        return _secrets_in(os.fsdecode(data))
    # `cat` prints a value in the file's encoding, and a program that reads the file prints it in UTF-8.
    values, mark = _secrets_in(file.text), file.encode("")
    saved = {name: os.fsdecode(file.encode(value).removeprefix(mark)) for name, value in values.items()}
    return values | {f"{name} as saved": value for name, value in saved.items() if value != values[name]}


def _secrets_in(text: str) -> dict[str, str]:
    # A shell prints an escape such as \n as it is written, and a program prints what it means, so both
    # forms are secrets. Hiding the backslashes from the parser gives the first.
    written = [(name, value.replace("\0", "\\")) for name, value in _assignments(text.replace("\\", "\0"))]
    found: dict[str, str] = {}
    for number, (name, value) in enumerate(dict.fromkeys([*written, *_assignments(text)]), 1):
        found[f"{name} ({number})" if name in found else name] = value
    return dotenv_secrets(found)


def _assignments(text: str) -> Iterator[tuple[str, str]]:
    """Read each line by itself too, because a stray quote makes the parser skip the lines after it."""
    for part in (text, *text.splitlines()):
        for line in parse_stream(io.StringIO(part)):
            if line.key and line.value is not None:
                yield line.key, line.value
            # python-dotenv rejects some lines that a shell accepts, such as KEY="value"; and it reads
            # A=x B=y as one value, where a shell sets two variables.
            if line.error or re.search(r"\s\w+=", line.value or ""):
                for match in _ASSIGNMENT.finditer(line.original.string):
                    yield match["name"], match["bare"] or match["quoted"]


def checkout_mounts(site: CommandEnvironment) -> list[Path]:
    """Return the mounts that lie in the checkout, relative to it."""
    return [path.relative_to(site.repo) for path in _mounted(site) if Path(site.repo) in path.parents]


def home_mounts(site: CommandEnvironment) -> dict[str, Path]:
    """Map each mount that is written as `~/name` to its path."""
    named = zip(site.mounts, _mounted(site), strict=True)
    return {os.path.normpath(name[2:]): path for name, path in named if name.startswith("~/")}


def outside_mounts(site: CommandEnvironment, private: Iterable[Path]) -> list[Mount]:
    paths = [path for path in _mounted(site) if Path(site.repo) not in path.parents]
    for path in paths:
        if not os.access(path, os.R_OK):
            raise LoopwrightError(f"The setting `mounts` names {path}, which cannot be read. Correct it.")
        if shown := [kept for kept in private if kept.is_relative_to(path.resolve())]:
            raise LoopwrightError(f"The setting `mounts` would show {shown[0]}. Name less than {path}.")
    return [Mount(path, path) for path in paths]


def device_mounts(site: CommandEnvironment) -> list[Mount]:
    mounts = [Mount(Path("/sys"), Path("/sys"))] if site.devices else []  # Drivers find devices in /sys.
    for pattern in site.devices:
        if not (found := list(Path("/dev").glob(pattern.removeprefix("/dev/")))):
            raise LoopwrightError(f"The setting `devices` names {pattern}, which is not here. Correct it.")
        mounts += [Mount(path, path, "device") for path in found]
    return mounts


def network_policy(site: CommandEnvironment, installing: bool) -> NetworkPolicy | None:
    """Return what the proxy lets a command reach, or None if it has the machine's network."""
    if not site.is_proxied:
        return None
    forwarded = [Endpoint("localhost", port) for port in site.forward_ports]
    trusted = indexes.index_endpoints(site) if installing else forwarded
    return NetworkPolicy(installing, tuple(map(read_pattern, site.allow_hosts)), tuple(trusted))


def network_variables(site: CommandEnvironment, tree: Path, installing: bool) -> dict[str, str]:
    """Return the proxy, certificate and index variables. None of them holds a password."""
    if site.is_proxied and not (installing or site.allow_hosts or site.forward_ports):
        return {}
    inherited = _CERTIFICATES if site.is_proxied else (*_CERTIFICATES, *proxy.VARIABLES)
    found = {name: value for name in inherited if (value := os.environ.get(name)) and "@" not in value}
    return found | (indexes.index_variables(site, tree) if installing or not site.is_proxied else {})


def network_mounts(policy: NetworkPolicy | None) -> list[Mount]:
    """With no resolv.conf, resolvers ask the loopback, where the proxy's name server listens."""
    named = [os.environ.get(name, "") for name in _CERTIFICATES if policy != NetworkPolicy()]
    named += [] if policy else ["/etc/resolv.conf"]
    paths = [Path(path) for path in dict.fromkeys(named) if path.startswith("/")]
    return [Mount(path, path) for path in paths if not path.is_relative_to("/etc/ssl/certs")]


def _mounted(site: CommandEnvironment) -> list[Path]:
    home = site.toolchain.home or str(user_home())
    paths = (home + path[1:] if path.split("/")[0] == "~" else path for path in site.mounts)
    return [Path(os.path.normpath(Path(site.repo, path))) for path in paths]
