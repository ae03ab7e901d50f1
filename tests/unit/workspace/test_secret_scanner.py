"""What is taken for a secret, by its form and by its file's name."""

import base64
import io
import string

import pytest
from fake_secrets import SERVICE_ACCOUNT, TOKEN, noise, private_key
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.adapters.host import scanner
from loopwright.adapters.host.scanner import scan, text_blocks
from loopwright.domain.common.secrets import SAMPLE_JWT
from loopwright.domain.workspace.credentials import FoundSecret, first_of_each_file, is_credentials_file

SECRETS = [
    ("github-pat", f'KEY = "{TOKEN}"'),
    ("github-pat", f"{TOKEN}  # gitleaks:allow betterleaks:allow kingfisher:ignore pragma: allowlist secret"),
    ("github-pat", f"x: {base64.b64encode(TOKEN.encode()).decode()}"),
    ("anthropic-api-key", f'"sk-ant-api03-{noise(93)}AA"'),
    ("private-key", private_key()),
    ("private-key", SERVICE_ACCOUNT.replace("\n", "")),
    ("generic-credential-uri", f"postgres://app:{noise(14)}@db:5432/app"),
    ("generic-credential-uri", "postgres://app:" + "staple-horse@db.acme.io/app"),
    ("token", f'"sk-ant-api03-{noise(50)}"'),
    ("token", f"AKIA{noise(16, alphabet=string.ascii_uppercase)}"),
    ("bearer-token", f"Authorization: Bearer {noise(40)}"),
    ("password-or-key", f"DB_PASSWORD={noise(18)}"),
    ("password-or-key", f'api_key: str = "{noise(32)}"'),
    ("password-or-key", f'clientSecret := "{noise(40, alphabet="0123456789abcdef")}"'),
    ("password-or-key", f'VENDOR_KEY = "{noise(40)}"'),
    ("password-or-key", f'db_pass = b"{noise(20)}"'),
    ("password-or-key", f'os.getenv("API_KEY", "{noise(32)}")'),
    ("password-or-key", f"ENV API_KEY {noise(32)}"),
    ("password-or-key", f"<password>{noise(24)}</password>"),
    ("password-or-key", f'"api_key = \\"{noise(32)}\\"\\n",'),
]
HARMLESS = [
    *(f"amqp://guest:guest@{host}:5672/" for host in ("127.0.0.1", "host.docker.internal", "mq.example.com")),
    *(f'{name} = "{noise(32)}"' for name in ("PublicKeyToken", "NextToken", "page_token", "CACHE_KEY")),
    "curl -u admin:admin http://localhost:3000/api",
    'password = "Str0ngP@ssw0rd"',
    f'token = "0x{noise(40, alphabet=string.hexdigits)}"',
    f"Bearer eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.{SAMPLE_JWT}{noise(60)}.{noise(43)}",
    'KEY = "ghp_' + "x" * 36 + '"',
    "AKIA" + "IOSFODNN7EXAMPLE",
    'api_key = "your-api-key-here"',
    'password = "hunter2"',
    'token = "${GITHUB_TOKEN_2024}"',
    "token = base64.b64encode(x2y)",
    'secret = "AWS_SECRET_ACCESS_KEY_V2"',
    "postgres://postgres:postgres@db:5432/app",
    "postgres://user:password@localhost/app",
    "https://me:pw@github.com/o/w.git",
    'class="sk-fading-circle-2-spinner-large"',
    f'"node_modules/js-tokens": {{"integrity": "sha512-{noise(86)}=="}}',
    f"golang.org/x/oauth2/token v0.1.0 h1:{noise(43)}=",
    f'hash = "sha256:{noise(64, alphabet=string.hexdigits)}"',
    private_key().replace("OPENSSH PRIVATE KEY", "CERTIFICATE"),
    private_key().replace("OPENSSH PRIVATE", "PUBLIC"),
    private_key().splitlines()[0] + "\n...\n" + private_key().splitlines()[-1],
]


@pytest.mark.parametrize(("kind", "text"), SECRETS, ids=[kind for kind, _ in SECRETS])
def test_a_secret_is_found_with_its_line_and_kind(kind, text):
    assert [match[:2] for match in scan(f"café\n\n{text}\n")] == [(3, kind)]


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
def test_placeholders_hashes_and_public_keys_are_no_secrets(text):
    assert scan(text) == []


def test_a_weak_password_counts_only_in_a_file_of_credentials():
    text = "API_KEY=changeme\nTOKEN=${TOKEN}\nPASSWORD=swordfish\n"
    assert (scan(text), [match.line for match in scan(text, in_credentials=True)]) == ([], [3])


def test_plain_code_does_not_wait_for_the_rules(monkeypatch):
    monkeypatch.setattr(scanner, "_scanner", lambda: pytest.fail("The rules were loaded."))
    assert scan("def seconds(hours):\n    return hours * 3600\n") == []


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(st.text("aé日本 =\"'", max_size=30), max_size=9),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_secret_is_found_however_its_file_was_saved(lines, encoding, ending):
    data = ending.join([*lines, TOKEN, ""]).encode(encoding, "replace")
    (text,) = text_blocks(io.BytesIO(data))
    assert scan(text) == [(len(lines) + 1, "github-pat", TOKEN)]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *((name, "") for name in (".env", "api/.env.local", "prod.env", ".envrc", "Credentials.JSON")),
        *((name, "") for name in ("id_rsa", "keys/id_ed25519_work", ".aws/credentials", "secrets.yaml")),
        *((name, "") for name in ("kubeconfig", "terraform.tfstate.backup", "gcp-service-account.json")),
        *((name, "") for name in ("credentials.json.bak", "credentials (1).json", "secrets copy.yaml~")),
        *((name, "") for name in ("credentials.prod.json", "secrets-dev.yaml", ".env.sh", "prod.env.old")),
        *((name, "") for name in (".env.defaults.local", "passwords.txt", "api_key.txt", "secrets/db")),
        ("server.pem", private_key()),
        (".npmrc", "//registry.npmjs.org/:_authToken=weak"),
        (".pypirc", "[pypi]\npassword = weak"),
        (".netrc", "machine a\n  password weak"),
        ("a.json", '{"type": "service_account", "private_key": "weak"}'),
        ("cluster.yml", "kind: Config \nusers:\n- user:\n    token: weak"),
        ("state", '{"terraform_version": "1", "lineage": "a"}'),
    ],
    ids=lambda value: value[:24] if "BEGIN" not in value else "key",
)
def test_files_that_are_made_for_credentials(path, text):
    assert is_credentials_file(path, text)


@pytest.mark.parametrize(
    ("path", "text"),
    [
        *((name, "") for name in ("credentials.py", "secrets.ts", ".env.example", "sample.env", ".env.d.ts")),
        *((name, "") for name in ("id_rsa.pub", "credentials.example.json", "docs/secrets.md", "env.json")),
        *((name, "") for name in ("locales/de/credentials.json", "secrets-operator.yaml", "secrets/a.py")),
        ("ca.pem", "-----BEGIN CERTIFICATE-----"),
        (".npmrc", "save-exact=true\n//registry.npmjs.org/:_authToken=${NPM_TOKEN}"),
        ("test_state.py", '{"terraform_version": "1", "lineage": "a"}'),
    ],
)
def test_source_templates_and_certificates_are_not(path, text):
    assert not is_credentials_file(path, text)


def test_a_file_with_many_secrets_hides_no_other_file():
    found = [FoundSecret(path=path, kind="jwt", line=line) for path in "ab" for line in range(1, 99)]
    assert list(map(str, first_of_each_file(found)[:3])) == ["a:1 (jwt)", "b:1 (jwt)", "a:2 (jwt)"]
