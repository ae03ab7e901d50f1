"""Makes commits as the owner's git would: with their identity, and their signature. Every call blocks."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError
from loopwright.domain.commits.series import HARNESS, Person
from loopwright.domain.commits.variables import FINDS_CONFIG, FINDS_KEYS, git_variables
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, with_full_stop

_SIGNING_SECONDS = 15.0


class Owner:
    def __init__(self, repo: str, mirror: Path, variables: Mapping[str, str] | None = None) -> None:
        """`variables` are those of the shell that started the run. By default they are this process's."""
        allowed = git_variables(os.environ if variables is None else variables)
        config = {name: allowed.pop(name) for name in FINDS_CONFIG if name in allowed}
        for name in FINDS_KEYS:  # That shell may have closed since, or be on another host.
            if os.environ.get(name) and not (name in allowed and os.access(allowed[name], os.F_OK)):
                allowed[name] = os.environ[name]
        self._git, self._mirror = Git.as_user(Path(repo)).without_identity().using(**allowed), mirror
        # That shell's configuration gives only the identity, so a request cannot name a signer to run.
        git = self._git
        if os.access(config.get("HOME", ""), os.X_OK):
            kept = {name: value for name, value in git.environment.items() if name not in FINDS_CONFIG}
            git = replace(git, environment=kept | config)
        author, committer = _person(git, "GIT_AUTHOR_IDENT"), _person(git, "GIT_COMMITTER_IDENT")
        self.author, self.committer = author or committer or HARNESS, committer or author or HARNESS
        self._cannot_sign = ""

    @property
    def signs(self) -> bool:
        return self._git.attempt("config", "--type=bool", "commit.gpgSign") == "true"

    def commit(
        self,
        tree: str,
        parents: Sequence[str],
        message: str,
        date: str,
        author: Person | None = None,
        committer: Person | None = None,
        sign: bool = False,
    ) -> tuple[str, str]:
        """Write a commit in the mirror. Return it, and why it could not be signed if that was asked."""
        who = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        for role, person in (("AUTHOR", author or self.author), ("COMMITTER", committer or self.committer)):
            who |= {f"GIT_{role}_NAME": person.name, f"GIT_{role}_EMAIL": person.email}
        arguments = [tree, *(part for parent in parents for part in ("-p", parent))]
        text = message.encode(errors="replace")
        if sign and not self._cannot_sign:
            try:
                return self._signed(who, arguments, text), ""
            except GitError as error:
                self._cannot_sign = _explained(error)
        commit = Git.private(self._mirror).using(**who)("commit-tree", *arguments, stdin=text)
        return commit, self._cannot_sign if sign else ""

    def _signed(self, who: dict[str, str], arguments: list[str], text: bytes) -> str:
        """With no terminal and no display, a signer has nowhere to ask for a passphrase."""
        git = self._git.using(
            GIT_OBJECT_DIRECTORY=self._mirror / "objects", SSH_ASKPASS_REQUIRE="never", **who
        )
        with tempfile.TemporaryDirectory(dir=self._mirror, prefix="signer-") as folder:
            git = git.configured({"i18n.commitEncoding": "UTF-8", **self._without_pinentry(Path(folder))})
            return git.detached(_SIGNING_SECONDS)("commit-tree", "--gpg-sign", *arguments, stdin=text)

    def _without_pinentry(self, folder: Path) -> dict[str, str]:
        """GnuPG's agent opens a window of its own unless told not to, and git passes it no options."""
        form = self._git.attempt("config", "gpg.format") or "openpgp"
        pattern = r"^gpg\.(openpgp\.)?program$" if form == "openpgp" else r"^gpg\.x509\.program$"
        named = self._git.attempt("config", "--type=path", "--get-regexp", pattern) or ""
        program = named.split("\n")[-1].partition(" ")[2] or ("gpg" if form == "openpgp" else "gpgsm")
        if form != "openpgp" and not (form == "x509" and Path(program).name == "gpgsm"):
            return {}
        if not shutil.which(self._git.folder / program if "/" in program else program):
            return {}  # Git then names the program that is missing.
        # In a batch, loopback asks nobody, and still takes a passphrase from the owner's own options.
        mode, script = "loopback" if form == "openpgp" else "error", folder / "sign"
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(program)} --batch --pinentry-mode={mode} "$@"\n')
        script.chmod(0o700)
        return {f"gpg.{form}.program": str(script)}


def _person(git: Git, variable: str) -> Person | None:
    found = re.match(r"(.+) <(.+)> \d+ ", git.attempt("var", variable) or "")
    return Person(found[1], found[2]) if found else None


def _explained(error: GitError) -> str:
    lines = (re.sub(r"^(?:error|fatal): ", "", line) for line in error.detail.split("\n"))
    cause = " ".join(line for line in lines if not line.startswith("[GNUPG:]"))
    if re.search("passphrase|batchmode|pinentry|^gpg failed to sign the data$", cause, re.IGNORECASE):
        return "The key is missing, or needs a passphrase that no agent holds."
    return with_full_stop(one_line(mask(cause), 300)) or "The signing program failed."
