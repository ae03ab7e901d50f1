"""What `routine add` says of who keeps the stack up."""

import pytest

from loopwright.adapters.stack.service import SystemdService, why_unattended
from loopwright.settings import Settings


@pytest.mark.parametrize(
    ("state", "lingers", "said"),
    [
        (None, "no", "no systemd user session"),
        ("absent", "yes", "Run `loopwright service install`"),
        ("failed", "yes", "Its service is failed"),
        ("active", "no", "loginctl enable-linger"),
        ("active", "yes", ""),
        ("cluster", "yes", "`loopwright worker`"),
    ],
)
def test_it_names_what_is_lacking(tmp_path, monkeypatch, script, state, lingers, said):
    script("systemctl", f"echo {state}" if state else "exit 1")
    monkeypatch.setenv("PATH", str(script("loginctl", f"echo {lingers}").parent))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("TEMPORAL_ADDRESS", "127.0.0.1:1" if state == "cluster" else "")
    settings = Settings(home=tmp_path / "home")
    if state != "absent":
        (unit := SystemdService(settings).path).parent.mkdir(parents=True)
        unit.touch()

    warning = why_unattended(settings)

    assert said in warning and bool(said) == bool(warning)
