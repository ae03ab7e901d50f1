"""A uid that /etc/passwd lacks, with neither HOME nor USER, as in many containers."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from harness import CHECK, FIX, environment, make_repo, thrifty_temporal

from loopwright.testing import StandIn, bash, by_turn, roles

UID = next(uid for uid in range(54321, 60000) if uid not in {user.pw_uid for user in pwd.getpwall()})


def test_a_goal_is_verified_in_the_sandbox(bwrap, temporal_cli):
    # For root, a user namespace would keep root's rights over files, and so hide faults.
    become = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
    if os.geteuid():
        become = ["unshare", "--user", f"--map-user={UID}", f"--map-group={UID}"]
    probe = [*become, sys.executable, "-c", f"import loopwright; open({str(temporal_cli)!r})"]
    if not shutil.which(become[0]) or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("no other uid can run this checkout")
    maker = by_turn(bash("echo I am $(whoami) $USER; git commit -q --allow-empty -m x"), FIX, "Done.")
    with tempfile.TemporaryDirectory() as scratch, StandIn(roles(maker=maker)) as model:
        repo = make_repo(Path(scratch, "repo"))
        for path in () if os.geteuid() else (scratch, *Path(scratch).rglob("*")):
            os.chown(path, UID, UID)
        server = shutil.copy(thrifty_temporal(), scratch)  # Its own folder is closed to other users.
        tools = {"LOOPWRIGHT_TEMPORAL_PATH": server, "LOOPWRIGHT_BWRAP_PATH": str(bwrap)}
        variables = environment(f"{scratch}/home", model, "bubblewrap") | tools
        become[0] = shutil.which(become[0])

        def loopwright(*arguments):
            line = [*become, sys.executable, "-m", "loopwright", *arguments]
            return subprocess.run(line, cwd=repo, env=variables, capture_output=True, text=True)

        try:
            done = loopwright("goal", "Make the answer 42", "--check", CHECK)
        finally:
            loopwright("down")
            subprocess.run([*become, "rmdir", f"/var/tmp/loopwright-{UID}"], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    told = [request for request in model.requests if request.role == "maker"][1].text
    assert f"I am uid{UID} uid{UID}" in told and "exit status" not in told.rpartition("I am")[2]
