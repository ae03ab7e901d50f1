"""Which files hold credentials, and how a secret is named without its value."""

import re
from collections import Counter

from loopwright.domain.common.base import Record
from loopwright.domain.common.secrets import SHORTEST
from loopwright.domain.common.text import one_line

CREDENTIALS, KEY_STORE = "credentials", "key store"
UNENCRYPTED, ENDS_ENCRYPTION = "would not be encrypted", "takes files out of encryption"
"""These are the kinds of a file, and of the .gitattributes that is the cause."""
MOST_SECRETS = 30

_SOURCE = re.compile(
    r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|rb|php|java|kts?|scala|swift|cs|c|cc|cpp|h|hpp|exs?"
    r"|sh|sql|vue|svelte|md|rst)$"
)
_TEMPLATE = re.compile(
    r"(?:^|[._-])(?:example|sample|template|tmpl|tpl|j2|dist|defaults|schema)s?(?:[._-]|$)"
)
_TRANSLATION = re.compile(r"(?:^|/)(?:locales?|i18n|l10n|lang|translations)/")
_BACKUP_SUFFIX = re.compile(r"(?:~|\.(?:bak|backup|old|orig|save|tmp))+$")
_COPY_MARK = re.compile(r"(?:[ _-]+copy)?(?: \(?\d+\)?)?(?=\.\w+$)")
_KEY_STORE = re.compile(r"\.(?:p12|pfx|jks|keystore|kdbx|keytab)$")
_VALUE = re.compile(r"""(?:([\w ."'-]*)[=:](?!//))?[ \t"']*(.*?)[ \t\r"',]*""")
_QUOTED_VALUE = re.compile(r"""([\w-]{0,99})["']? ?[=:] *(?:"([^"]*)"|'([^']*)')""")
_SHORTEST_VALUE, _LONGEST_LINE = 8, 2000
_ENCRYPTING = re.compile(r"(?i)crypt|secret|sops|vault|strongbox|openssl|gpg|(?<![a-z])age(?![a-z])")
_BY_NAME = re.compile(
    r"""(?:^|/)(?:
        \.env(?:[._-][^/]*|rc)? | [^/]+\.env | \.dev\.vars
        | \.?(?:[^/]*[._-])?(?:credentials?|creds|secrets?|passwords)(?:\.\w+|[_-](?:prod|dev|stag|local)\w*)?
          \.(?:json|ya?ml|toml|ini|cfg|csv|txt|properties)
        | (?:[^/]*[._-])?(?:password|token|api[_-]?keys?|secret[_-]?key|cookies)\.txt
        | \.?secrets/[^/.]+(?:\.txt)?
        | \.?credentials | \.secrets? | \.git-credentials | \.pgpass | \.htpasswd | \.vault-token | \.s3cfg
        | client_secret[^/]*\.json | [^/]*service[_-]?account[^/]*\.json | token\.(?:json|pickle)
        | id_(?:rsa|dsa|ecdsa|ed25519)(?:[_-][^/.]*)? | [^/]+\.ppk | master\.key
        | (?:[^/]*\.)?kubeconfig(?:\.ya?ml)? | \.kube/config | \.docker/config\.json | \.dockercfg
        | [^/]+\.tfstate(?:\.[^/]+)?
    )$""",
    re.VERBOSE,
)
_GIVEN = r"""["']?[ \t]*[=:][ \t]*["']?[^\s$<{%"']"""
"""A value follows, and it is no reference such as ${TOKEN}."""
_BY_NAME_AND_CONTENT = {
    r"\.(?:npmrc|yarnrc(?:\.ya?ml)?|pypirc|my\.cnf|boto|tfvars|tfvars\.json)$": (
        rf"(?i)(?:token|_auth|password|secret|_key){_GIVEN}"
    ),
    r"[._]netrc$": r"\bpassword\s+\S",
    r"\.(?:pem|key|p8|asc)$": r"PRIVATE KEY",
}
# A file of one of these formats matches each of its patterns, whatever it is called.
_FORMATS = (
    (r'"type":\s*"(?:service_account|authorized_user)"', rf'"(?:private_key|refresh_token){_GIVEN}'),
    (r"(?mi)^kind:\s+\W?Config\b", r"(?m)^users:", rf"(?:client-key-data|token|password){_GIVEN}"),
    (r'"terraform_version":', r'"lineage":'),
    (r"(?m)^machine\s+\S+\s+login\s+\S+\s+password\s+[^\s$<]",),
)


class FoundSecret(Record):
    path: str
    kind: str
    line: int = 0
    """This is 0 if the whole file is the secret."""
    commit: str = ""
    """Only this earlier commit of a branch has it."""

    def __str__(self) -> str:
        place = one_line(self.path, 200) + (f":{self.line}" if self.line else "")
        return f"{place} ({self.kind}{f', in commit {self.commit[:12]}' if self.commit else ''})"


class Edits(Record):
    """The uncommitted changes in a checkout."""

    files: list[str] = []
    """A run can start from the changes to these."""
    withheld: list[FoundSecret] = []
    """No run starts from the changes to these."""
    withheld_work: list[str] = []
    """These withheld files are part of the project, so checks that pass without them show nothing."""

    @property
    def warnings(self) -> list[str]:
        text = (
            f"Left out, as they look like secrets: {name_secrets(self.withheld)}. "
            "To include one, commit it. To let commands read one, name it in the setting `mounts`."
        )
        return [text] if self.withheld else []


def is_source(path: str) -> bool:
    return bool(_SOURCE.search(path.lower()))


def encrypts(git_filter: str) -> bool:
    """Tell by its name whether a git filter is there to keep files secret."""
    return bool(_ENCRYPTING.search(git_filter))


def values_in(text: str) -> list[str]:
    """Return the lines of a secret file, or their values. A short one counts only under a secret's name."""
    from loopwright.domain.workspace.variables import is_secret_name  # Its patterns are slow to compile.

    pairs = []
    for line in (line[:_LONGEST_LINE] for line in text.split("\n")):
        forms = (_VALUE.fullmatch(form) for form in {line, re.split(r"\s#", line)[0]})
        pairs += [(match[1] or "", match[2]) for match in forms if match]
        pairs += [(name, double or single) for name, double, single in _QUOTED_VALUE.findall(line)]
    kept = (v for name, v in pairs if len(v) >= (SHORTEST if is_secret_name(name) else _SHORTEST_VALUE))
    return list(dict.fromkeys(kept))


def is_key_store(path: str) -> bool:
    """The content of such a file is encrypted or binary, so only its name gives it away."""
    return bool(_KEY_STORE.search(_original(path)))


def may_hold_credentials(path: str) -> bool:
    """Tell by the name alone whether a file is worth reading for `is_credentials_file`."""
    path = _original(path)
    by_content = (re.search(name, path) for name in _BY_NAME_AND_CONTENT)
    return bool(_BY_NAME.search(path)) or is_key_store(path) or any(by_content)


def is_credentials_file(path: str, text: str) -> bool:
    """Tell whether the file is of a kind that is made to hold credentials, however weak they look."""
    path = _original(path)
    name = path.rpartition("/")[2]
    is_template = _TEMPLATE.search(name) and not name.endswith(".local")
    if (is_source(path) and name != ".env.sh") or is_template or _TRANSLATION.search(path):
        return False
    return (
        bool(_BY_NAME.search(path))
        or any(re.search(name, path) and re.search(held, text) for name, held in _BY_NAME_AND_CONTENT.items())
        or any(all(re.search(mark, text) for mark in marks) for marks in _FORMATS)
    )


def _original(path: str) -> str:
    """Return the name of the file that this may be a copy of, as "secrets (1).yaml.bak" is."""
    return _COPY_MARK.sub("", _BACKUP_SUFFIX.sub("", path.lower()))


def first_of_each_file(found: list[FoundSecret]) -> list[FoundSecret]:
    """Choose few enough for a history, so that a file with many secrets hides no other file."""
    counts = Counter[str]()
    ranks = []
    for each in found:
        ranks.append(counts[each.path])
        counts[each.path] += 1
    order = sorted(range(len(found)), key=ranks.__getitem__)
    return [found[index] for index in order[:MOST_SECRETS]]


def name_secrets(found: list[FoundSecret]) -> str:
    rest = f", and {len(found) - MOST_SECRETS:,} more" if len(found) > MOST_SECRETS else ""
    return ", ".join(map(str, found[:MOST_SECRETS])) + rest
