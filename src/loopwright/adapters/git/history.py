"""Gives a mirror the refs and the history that commands see beside a commit. Every call blocks.

The objects get no refs in the mirror, which never collects garbage. So they take no part in its fetches and
pushes, and may lack what the owner's shallow or partial clone lacks.
"""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from loopwright.adapters.git.command import EMAIL, NAME, Git, GitError
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.remotes import is_transient, online
from loopwright.adapters.host.files import write_atomically
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import one_line
from loopwright.domain.verify.guard.files import Wrappers
from loopwright.domain.workspace.refs import (
    HEADS,
    REMOTES,
    TAGS,
    VisibleRefs,
    branch_name,
    choose_branch,
    choose_trunks,
    is_version,
    refs_named,
    trunk_names,
)

_BOUNDARY = "owners-shallow"
_FIELDS = "--format=%(refname)%00%(objectname)%00%(symref)%00%(upstream)%00%(HEAD)"


def record_refs(owner: Git, mirror: Path, commit: str, is_submodule: bool = False) -> VisibleRefs:
    """Note the owner's refs for `commit`, and copy what they lead to. The caller holds the mirror's lock."""
    refs = _read_refs(owner, commit)
    _keep(owner, mirror, refs, is_submodule)
    return refs


def with_named(owner: Git, mirror: Path, refs: VisibleRefs, checks: list[str]) -> VisibleRefs:
    """Add the owner's refs that the checks name, or their scripts. The caller holds the mirror's lock."""
    given = {*refs.trunks, *refs.tags, *refs.named, HEADS + refs.branch}
    if not (others := {ref: tip for ref, tip in all_refs(owner).items() if ref not in given}):
        return refs
    text = Wrappers.find(checks, file_tree(Git.private(mirror), refs.commit)).text
    if named := {ref: others[ref] for ref in refs_named(text, others)}:
        refs = refs.model_copy(update={"named": refs.named | named})
        _keep(owner, mirror, refs)
    return refs


def all_refs(owner: Git) -> dict[str, str]:
    listing = owner.raw("for-each-ref", "--format=%(refname) %(objectname) %(symref)", HEADS, REMOTES, TAGS)
    return {ref: tip for ref, tip, target in (line.split(" ") for line in _decoded(listing)) if not target}


def _keep(owner: Git, mirror: Path, refs: VisibleRefs, is_submodule: bool = False) -> None:
    commit = refs.commit
    tips, known = {*(refs.trunks | refs.tags | refs.named).values()} - {commit}, {commit}
    record = mirror / "copied"
    if (mirror / "shallow").exists() and not is_submodule:  # The owner may have more, or have fetched more.
        tips, known = tips | known, set()
        boundary = _text(owner.common_dir() / "shallow")
        if not (mirror / _BOUNDARY).exists() or boundary != _text(mirror / _BOUNDARY):
            record.unlink(missing_ok=True)
            write_atomically(mirror / _BOUNDARY, boundary)
    copied = set(_text(record).split())
    if tips - copied:
        _copy(owner, mirror, tips - copied, known | copied)
        write_atomically(record, "\n".join(copied | tips))
    save_refs(mirror, refs)


def save_refs(mirror: Path, refs: VisibleRefs) -> None:
    (mirror / "visible").mkdir(exist_ok=True)
    write_atomically(mirror / "visible" / refs.commit, refs.model_dump_json())


def recorded_refs(mirror: Path, commit: str) -> VisibleRefs | None:
    text = _text(mirror / "visible" / commit)
    return VisibleRefs.model_validate_json(text) if text else None


def shallow_file(mirror: Path) -> Path:
    """Return the file, which may not exist, that lists the commits at which the mirror's history ends."""
    return mirror / (_BOUNDARY if (mirror / _BOUNDARY).exists() else "shallow")


def for_a_stranger(refs: VisibleRefs, mirror: Path, sealed: Path) -> VisibleRefs:
    """Keep what is public and in the commit's own history: remotes' main branches, and version numbers.

    The tags are made again without their messages, since nothing says that the owner has pushed them.
    """
    source, target = Git.private(mirror), Git.private(sealed)
    trunks: dict[str, str] = {}
    for ref, tip in refs.trunks.items():
        is_public = ref.startswith(f"{REMOTES}origin/") and branch_name(ref) in trunk_names(refs.defaults)
        if is_public and (shared := source.attempt("merge-base", tip, refs.commit)):
            trunks |= {ref: shared, HEADS + branch_name(ref): shared}
    versions = {tag: refs.annotated.get(tag, tip) for tag, tip in refs.tags.items() if is_version(tag)}
    asked = "".join(f"{commit}\n" for commit in versions.values()).encode()
    held = target("cat-file", "--batch-check=%(objectname)", stdin=asked).split("\n")
    tags = {tag: commit for (tag, commit), answer in zip(versions.items(), held) if answer == commit}  # noqa: B905
    annotated = {tag: commit for tag, commit in tags.items() if tag in refs.annotated}
    with tempfile.TemporaryDirectory() as folder:
        for number, (tag, commit) in enumerate(annotated.items()):
            header = f"object {commit}\ntype commit\ntag {tag.removeprefix(TAGS)}\n"
            Path(folder, str(number)).write_text(f"{header}tagger {NAME} <{EMAIL}> 0 +0000\n\n")
        files = os.fsencode("".join(f"{folder}/{number}\n" for number in range(len(annotated))))
        made = target("hash-object", "-w", "-t", "tag", "--stdin-paths", stdin=files).split()
    tags |= zip(annotated, made, strict=True)
    defaults = {head: ref for head, ref in refs.defaults.items() if ref in trunks}
    return VisibleRefs(commit=refs.commit, trunks=trunks, defaults=defaults, tags=tags, annotated=annotated)


def promisor_of(owner: Git) -> str:
    """Name the remote from which a partial clone gets what it lacks, or return "" for a whole clone."""
    found = owner.attempt("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$")
    key, _, value = (found or "").partition("\n")[0].partition(" ")
    return key.removeprefix("remote.").removesuffix(".promisor") if key.startswith("remote.") else value


def download_files(repo: Path, remote: str, commit: str) -> None:
    """Have a partial clone fetch what it lacks of one commit, as a checkout of that commit would."""
    git = online(repo)
    listing = git("rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=print", commit)
    if not (missing := [line[1:] for line in listing.split("\n") if line.startswith("?")]):
        return
    quiet = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
    lazily = git.configured({"fetch.negotiationAlgorithm": "noop"})
    try:
        lazily("fetch", *quiet, "--no-filter", "--stdin", "--", remote, stdin="\n".join(missing).encode())
    except GitError as error:
        raise (Unavailable if is_transient(error) else LoopwrightError)(
            f"{repo} is a partial clone, and {remote} did not give the files that it lacks of {commit[:12]}: "
            f"{one_line(error.detail, 300)} Check that `git fetch {remote}` works, then try again."
        ) from None


def _read_refs(owner: Git, commit: str) -> VisibleRefs:
    listing = owner.raw("for-each-ref", _FIELDS, HEADS, REMOTES)
    rows = [line.split("\0") for line in _decoded(listing)]
    tips = {ref: tip for ref, tip, target, *_ in rows if not target}
    defaults = {ref: target for ref, _, target, *_ in rows if target and ref.startswith(REMOTES)}
    current = next((ref for ref, *_, mark in rows if mark == "*"), "")
    trunks = choose_trunks(tips, defaults)
    if tips.get(current) != commit:  # A run from an earlier commit is not shown what came after it.
        for ref, tip in trunks.items():
            if tip != commit and owner.attempt("merge-base", "--is-ancestor", commit, tip) is not None:
                trunks[ref] = commit
    refs = VisibleRefs(commit=commit, branch=choose_branch(commit, tips, trunks, current), trunks=trunks)
    upstream = next((row[3] for row in rows if row[0] == HEADS + refs.branch), "")
    if upstream.startswith(REMOTES) and upstream in tips:
        refs.upstream, refs.trunks = upstream, {upstream: tips[upstream]} | trunks
    refs.defaults = {head: target for head, target in defaults.items() if target in trunks}
    fields = "--format=%(refname) %(objectname) %(*objectname)"
    for tag, tip, *named in map(
        str.split, _decoded(owner.raw("for-each-ref", fields, "--merged", commit, TAGS))
    ):
        refs.tags[tag] = tip
        if named:
            refs.annotated[tag] = named[0]
    return refs


def _decoded(listing: bytes) -> list[str]:
    """Leave out a ref whose name is not UTF-8, which JSON cannot hold."""
    return [line for line in listing.decode(errors="replace").split("\n") if line and "\ufffd" not in line]


def _copy(owner: Git, mirror: Path, tips: Iterable[str], known: Iterable[str]) -> None:
    """Copy what the owner has of these objects' history. `--missing` keeps a partial clone from fetching."""
    wanted = "".join([*(f"{tip}\n" for tip in tips), *(f"^{tip}\n" for tip in known)]).encode()
    lenient = "--missing=allow-any"
    objects = owner.raw("rev-list", "--objects", lenient, "--ignore-missing", "--stdin", stdin=wanted)
    if objects:
        # Git drafts a pack among its own objects, and nothing is to be written among the owner's.
        there = owner.using(GIT_OBJECT_DIRECTORY=mirror / "objects").borrowing(owner.common_dir() / "objects")
        there("pack-objects", "--quiet", lenient, mirror / "objects/pack/pack", stdin=objects)


def _text(file: Path) -> str:
    return file.read_text() if file.exists() else ""
