"""Filters, attributes and ignore rules: the owner's apply, and a maker's files choose none."""

import os
import shutil
from pathlib import Path

import pytest
from activity_steps import make
from fake_secrets import TOKEN
from harness import commit, files_holding, git, write

from loopwright.adapters.git.encrypted import encrypted_values
from loopwright.adapters.git.remotes import Remote
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import mask
from loopwright.features.publishing.io.remote import push

# Like real encryption, it never gives the same twice. Like transcrypt, it leaves its own output alone.
CIPHER = """#!/bin/sh
data=$(cat; echo .); data=${data%.}
case $1$data in
    cleanENC*) printf %s "$data" ;;
    clean*) echo "ENC $$"; printf %s "$data" | base64 | rev ;;
    smudgeENC*) printf %s "$data" | sed 1d | rev | base64 -d ;;
    *) printf %s "$data" ;;
esac
"""
UNCHANGED = "git status -s; git diff --exit-code"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def encrypting(project):
    project.put({"scripts/cipher": CIPHER}, mode=0o755)
    for way in ("clean", "smudge"):
        project.git("config", f"filter.crypt.{way}", f"./scripts/cipher {way}")
    project.git("config", "filter.crypt.required", "true")
    project.commit_as_user({".gitattributes": "vault/** filter=crypt\n", "vault/a é": "old\n"})
    project.commit_as_user({"vault/a é": "alpha\n", "vault/b": "beta\n"})
    project.configure(base=project.base)
    return project


def stored(project, commit, path):
    return project.git("--git-dir", project.mirrors.path(project.site.mirror), "show", f"{commit}:{path}")


async def test_filtered_files_are_plain_for_commands_and_stored_in_commits(either):
    encrypting(either)
    assert await either.sh(f"cat vault/*; touch vault/*; {UNCHANGED}") == "alpha\nbeta\n"
    assert await either.worktrees.restore(*await either.handle()) == []
    assert await either.commit("echo x > vault/b; git checkout vault/b; grep -q beta vault/b") == either.base

    work = await either.commit(f"echo {TOKEN} > vault/new; chmod +x vault/b")
    assert await either.changed(work) == ["vault/b", "vault/new"]
    assert stored(either, work, "vault/b") == stored(either, either.base, "vault/b")
    assert stored(either, work, "vault/new").startswith("ENC")
    assert await either.commit() == work

    await either.afresh(work)
    await either.sh(f"grep -q {TOKEN} vault/new; touch vault/*; rm vault/b; echo x > vault/new")
    assert await either.worktrees.restore(*await either.handle()) == ["vault/b", "vault/new"]
    assert await either.sh(f"cat vault/[ab]*; {UNCHANGED}") == "alpha\nbeta\n"


@pytest.mark.parametrize(
    "meddling",
    [
        "echo '*.txt filter=other' >> .gitattributes; echo two > a.txt",
        "printf '#!/bin/sh\\ntouch RAN; cat' > scripts/cipher; git config filter.crypt.clean 'touch RAN'",
    ],
)
async def test_a_maker_does_not_choose_what_a_filter_runs(project, tmp_path, meddling):
    encrypting(project)
    ran = tmp_path / "ran"
    project.git("config", "filter.other.clean", f"touch {ran}; cat")
    project.git("config", "filter.other.smudge", f"touch {ran}; cat")
    work = await project.commit(f"{meddling.replace('RAN', str(ran))}; echo hush > vault/new")
    assert stored(project, work, "vault/new").startswith("ENC")
    assert stored(project, work, "vault/b") == stored(project, project.base, "vault/b")
    await project.afresh(work)
    await project.sh("true")
    assert not ran.exists()


@pytest.mark.parametrize(
    ("meddling", "withheld"),
    [
        ("rm .gitattributes", [".gitattributes", "vault/a é", "vault/b"]),
        (
            "echo 'b -filter' > vault/.gitattributes; echo more >> vault/b",
            ["vault/.gitattributes", "vault/b"],
        ),
        (
            r"printf 'vault/new !filter\nkey filter=crypt' >> .gitattributes; echo hush | tee key vault/new",
            [".gitattributes", "key", "vault/new"],
        ),
    ],
)
async def test_only_the_owner_takes_a_file_out_of_encryption(project, meddling, withheld):
    encrypting(project)
    assert await project.changed(await project.commit(f"{meddling}; touch other")) == ["other"]
    assert sorted(each.path for each in project.worktrees.state(project.workspace).withheld) == withheld

    written = await project.sh("tail vault/*")
    await project.afresh(await project.worktrees.commit(*await project.handle(), "Work", approved=True))
    assert await project.sh("tail vault/*") == written
    await project.commit(f"echo more >> {withheld[-1]}")
    assert not project.worktrees.state(project.workspace).withheld


def with_plain_filters(project):
    for way in ("clean", "smudge"):
        project.git("config", f"filter.rot.{way}", "tr a-z n-za-m")
    project.git("config", "filter.strip.clean", "sed /OUT/d")
    rules = "*.rot filter=rot\n*.nb filter=strip\n*.bat text eol=crlf\n"
    files = {"a.rot": "a\n", "b.rot": "b\n", "r.bat": "r\r\n", "dos": "d\r\n", "log": "OUT\n"}
    project.commit_as_user({".gitattributes": rules} | files)
    project.configure(base=project.base, max_commit_size=100_000)


async def test_files_that_leave_or_join_a_filter_check_out_as_the_maker_had_them(project):
    with_plain_filters(project)
    await project.commit("echo early > c.rot")
    await project.commit("echo 'a.txt filter=rot' > .gitattributes; echo new | tee -a b.rot d.rot")
    await project.afresh(await project.commit("touch *"))
    assert await project.sh("cat a.txt *.rot") == "one\na\nb\nnew\nearly\nnew\n"


async def test_a_file_outside_a_sparse_checkout_keeps_its_filter(project):
    with_plain_filters(project)
    project.git("sparse-checkout", "set", "--no-cone", "/*", "!/b.rot")
    assert await project.commit("rm .gitattributes") == project.base
    assert [each.needed_by for each in project.worktrees.state(project.workspace).ignored] == ["b.rot"]


async def test_new_attributes_rewrite_no_untouched_file(either):
    with_plain_filters(either)
    await either.commit(r"printf '*.rot filter=rot\ndos text\nlog filter=strip' > .gitattributes; touch *")
    assert await either.changed(await either.commit("touch -d yesterday *")) == [".gitattributes"]


async def test_a_maker_may_renormalise(activities):
    commit(activities.repo, {"dos": "d\r\n", "other": "o\r\n"})
    _, work = await make(activities, "echo '* text=auto' > .gitattributes; git add --renormalize dos")
    assert git(activities.repo, "diff", "--name-only", "main", work.branch) == ".gitattributes\ndos"


async def test_a_maker_gets_no_old_secret_decrypted_and_no_plain_copy_committed(project):
    encrypting(project)
    await project.commit("git show 'HEAD^:vault/a é' | tee vault/old > later; echo >> later; cp vault/b copy")
    assert [str(each) for each in project.worktrees.state(project.workspace).withheld] == [
        "copy (a copy of an encrypted file)"
    ]
    await project.afresh(await project.commit("rm copy; echo 'later filter=crypt' >> .gitattributes"))
    assert await project.sh("head -qc 3 vault/old later") == "ENCENC"


async def test_a_new_pattern_may_use_a_filter_that_the_base_uses(project):
    encrypting(project)
    work = await project.commit("echo '*.txt filter=crypt' >> .gitattributes")
    assert stored(project, work, "a.txt").startswith("ENC")
    await project.afresh(work)
    assert await project.sh("cat a.txt") == "one\n"


async def test_a_failing_filter_is_an_error_and_never_a_raw_commit(project):
    encrypting(project)
    await project.sh("echo hush > vault/new")
    project.put({"scripts/cipher": "#!/bin/sh\necho no key >&2; exit 1"}, mode=0o755)
    with pytest.raises(LoopwrightError, match=r"no key.*Make it work in"):
        await project.commit()


@pytest.mark.parametrize("why", ["locked", "stranger"])
async def test_without_the_key_nothing_is_decrypted_or_committed_plain(project, why):
    encrypting(project)
    if why == "locked":
        project.git("config", "--remove-section", "filter.crypt")
    else:
        project.configure(stranger_run="fork")
    await project.sh("grep -q ENC vault/b; ! grep -rq beta .")
    assert await project.commit("echo hush > vault/new") == project.base
    assert [each.path for each in project.worktrees.state(project.workspace).withheld] == ["vault/new"]


async def test_a_filter_that_hides_nothing_does_not_excuse_a_secret(project):
    project.git("config", "filter.tidy.clean", "sed 's/ *$//'")
    project.commit_as_user({".gitattributes": "*.cfg filter=tidy\n"})
    work = await project.commit(f"echo '{TOKEN} ' > bad.cfg; echo 'fine  ' > good.cfg")
    assert await project.changed(work) == ["good.cfg"]
    assert await project.mirrors.read(project.repo, work, "good.cfg") == b"fine\n"


async def test_uncommitted_edits_are_encrypted_and_may_be_added_by_force(project):
    encrypting(project)
    project.put({"vault/new": TOKEN, "lib/forced": "", "lib/other": "", ".git/info/exclude": "lib"})
    project.git("add", "-f", "lib/forced")
    snapshot = await project.mirrors.snapshot(project.repo, project.base)
    assert await project.changed(snapshot) == ["lib/forced", "vault/new"]
    assert stored(project, snapshot, "vault/new").startswith("ENC")


def test_what_encrypted_files_hold_is_known_so_that_posts_mask_it(project):
    text = 'DB = "plain words"\r\nshort: no\nA=localhost\n  "url": "x://me@host",\na-bare-password\n'
    encrypting(project).commit_as_user({"vault/c": text, "open": "NAME=localhost"})
    assert to_mask(project) == ["a-bare-password", "plain words", "x://me@host"]


def to_mask(project):
    return sorted(encrypted_values(project.repo, project.mirrors.path(project.repo)))


async def test_what_a_maker_writes_for_a_filter_to_hide_is_known_once_its_worktree_is_gone(project):
    encrypting(project)
    project.git("config", "filter.redact.clean", "sed s/=.*/=/")
    project.commit_as_user({".gitattributes": "vault/** filter=crypt\n*.ini filter=redact\n"})
    project.configure(base=project.base)
    await project.write("vault/new", b'A=first words # Rotated\nDB_PASS=tiger\n{"a": "in json 1", "b": 2}\n')
    await project.commit("printf '[shown-section]\nlogin=other words' > a.ini; echo in the open > a.txt")
    await project.commit("echo second words > vault/new")
    await project.worktrees.remove(project.workspace)

    hidden = ["first words", "tiger", "in json 1", "second words", "other words"]
    said = mask(" | ".join([*hidden, "[shown-section]", "in the open"]), to_mask(project))
    assert [each for each in hidden if each in said] == [] and said.endswith("[shown-section] | in the open")
    assert [found for each in hidden for found in files_holding(each, project.home)] == []


async def test_old_and_new_values_are_masked_but_not_a_word_that_other_files_show(project):
    encrypting(project).commit_as_user({"vault/c": "OLD=the owners words\n", "open": "NAME=localhost"})
    project.configure(base=project.base)
    await project.commit("echo NEW=the makers words >> vault/c; echo HOST=localhost >> vault/c")

    said = mask("the owners words, the makers words, localhost", to_mask(project))
    assert said == "[masked], [masked], localhost"
    assert not files_holding(" words", project.mirrors.path(project.repo))


def test_values_that_were_noted_in_the_clear_are_replaced_in_every_mirror(project):
    mine, other = project.mirrors.path(project.repo), project.mirrors.path("/another")
    for mirror in (mine, other):
        write(mirror, {"encrypted-values/0123456789abcdef": "first words\nsecond wörds"})

    assert mask("first words, second wörds", to_mask(project)) == "[masked], [masked]"
    assert not files_holding("first words", project.home)
    assert mask("first words", encrypted_values("/another", other)) == "[masked]"


async def test_a_new_secret_is_known_while_its_filter_is_locked(project):
    project.commit_as_user({".gitattributes": "vault/** filter=git-crypt\n"})
    project.configure(base=project.base)
    assert await project.commit("mkdir vault; echo A=held back > vault/new") == project.base
    assert mask("It is held back.", to_mask(project)) == "It is [masked]."


@needs("git-crypt")
async def test_git_crypt(boxed):
    boxed.git("crypt", "init")
    boxed.commit_as_user({".gitattributes": "*.env filter=git-crypt diff=git-crypt\n", "a.env": "A=1\n"})
    assert "-A=1\n+A=2" in await boxed.sh(f"{UNCHANGED}; echo A=2 > a.env; git diff")
    work = await boxed.commit(f"echo KEY={TOKEN} > b.env")
    assert TOKEN not in await boxed.mirrors.diff(boxed.repo, boxed.base, work)
    boxed.git("switch", await boxed.mirrors.publish(boxed.repo, work, "x", "x"))
    assert (boxed.path / "b.env").read_text() == f"KEY={TOKEN}\n" and not boxed.git("status", "-s")


def with_lfs(project):
    project.git("lfs", "install", "--skip-repo")
    project.commit_as_user(
        {".gitattributes": "*.bin filter=lfs diff=lfs merge=lfs -text\n", "a.bin": "large\n"}
    )
    project.configure(base=project.base, max_commit_size=100_000)


@needs("git-lfs")
async def test_lfs_files_are_read_and_reach_the_owner_as_objects(boxed):
    with_lfs(boxed)
    assert await boxed.sh(f"cat a.bin; touch a.bin; {UNCHANGED}") == "large\n"
    work = await boxed.commit("head -c 200000 /dev/urandom > b.bin; truncate -s 11M huge.bin")
    assert await boxed.changed(work) == ["b.bin"]
    assert "size 200000" in stored(boxed, work, "b.bin")
    boxed.git("switch", await boxed.mirrors.publish(boxed.repo, work, "x", "x"))
    assert (boxed.path / "b.bin").stat().st_size == 200_000


@needs("git-lfs")
async def test_lfs_follows_the_results_attributes(project):
    with_lfs(project)
    await project.commit("echo early > b.txt")
    work = await project.commit("echo '*.txt filter=lfs -text' > .gitattributes")
    assert await project.changed(work) == [".gitattributes", "a.bin", "b.txt"]
    assert stored(project, work, "a.bin") == "large" and "size 6" in stored(project, work, "b.txt")

    work = await project.commit("head -c 200000 /dev/zero > b.txt")
    assert await project.commit("rm .gitattributes") == work  # Git would get a pointer that nothing follows.
    assert project.worktrees.state(project.workspace).left_out == ["b.txt (0.2 MB)"]
    (held,) = project.worktrees.state(project.workspace).ignored
    assert str(held) == ".gitattributes (needed as it was to read b.txt, which cannot be stored anew)"


@needs("git-lfs")
async def test_a_missing_lfs_object_is_as_the_owner_has_it_or_stops_the_run(project):
    with_lfs(project)
    shutil.rmtree(project.path / ".git/lfs/objects")
    with pytest.raises(LoopwrightError, match="git lfs fetch"):
        await project.sh("true")
    project.put({"a.bin": project.git("show", "HEAD:a.bin") + "\n"})
    assert "size 6" in await project.sh("cat a.bin")


@needs("git-lfs")
@pytest.mark.parametrize("way", ["URL", "pull request"])
async def test_lfs_objects_reach_the_remote(project, tmp_path, monkeypatch, way):
    with_lfs(project)
    url = (tmp_path / "remote.git").as_uri()
    project.git("init", "--bare", "-b", "main", tmp_path / "remote.git")
    project.git("remote", "add", "origin", url)
    project.git("push", "origin", "main")
    if way == "URL":
        project.move_to(Remote.at(project.home, url).refresh())
    work = await project.commit(
        "grep large a.bin; echo new > b.bin; git config -f .lfsconfig lfs.url file:///nowhere"
    )
    if way == "URL":
        await project.mirrors.publish(project.repo, work, "x", "x")
    else:
        monkeypatch.setenv("GITHUB_TOKEN", "dummy")
        push(project.repo, project.mirrors.path(project.repo), work, "loopwright/x", "https://api.invalid")
    objects = (tmp_path / "remote.git/lfs/objects").glob("*/*/*")
    assert sorted(each.read_text() for each in objects) == ["large\n", "new\n"]


async def test_attributes_from_every_source_apply_and_untouched_files_stay(project):
    (project.path / "mixed").write_bytes(b"a\r\nb\n")
    project.commit_as_user({"id": "$Id$\n", "wide": "wide\n"})
    (Path.home() / "attributes").write_text("id ident\n")
    project.git("config", "core.attributesFile", "~/attributes")
    project.git("config", "core.autocrlf", "true")
    project.put({".git/info/attributes": "mixed text\nwide working-tree-encoding=UTF-16LE eol=lf\n"})

    assert await project.read("a.txt") == b"one\r\n"
    assert await project.read("wide") == "wide\n".encode("utf-16-le")
    assert (await project.read("id")).startswith(b"$Id: ")
    assert await project.commit("touch *") == project.base
    assert await project.worktrees.restore(*await project.handle()) == []
    work = await project.commit(r"printf 'two\r\n' >> a.txt")
    assert await project.changed(work) == ["a.txt"]
    assert await project.mirrors.read(project.repo, work, "a.txt") == b"one\ntwo\n"


async def test_modes_that_the_owners_git_disregards_stay_out_of_the_branch(project):
    project.git("config", "core.fileMode", "false")
    project.put({"a.txt": "two", ".gitignore": ".env\n"}, mode=0o755)
    await project.afresh(await project.mirrors.snapshot(project.repo, project.base))
    work = await project.commit("touch b")
    assert "100755" not in project.git("--git-dir", project.mirrors.path(project.repo), "ls-tree", work)


@pytest.mark.parametrize("source", ["info/exclude", "core.excludesFile", "XDG"])
async def test_every_source_of_ignore_rules_applies(boxed, tmp_path, source):
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    file = {"info/exclude": boxed.path / ".git/info/exclude", "XDG": default}.get(
        source, tmp_path / "ignores"
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(b"\xef\xbb\xbf*.mine\r\n")
    if source == "core.excludesFile":
        boxed.git("config", source, file)
    boxed.git("worktree", "add", tmp_path / "linked")
    boxed.move_to(tmp_path / "linked")
    assert await boxed.sh("mkdir d; touch b d/x.mine; cd d; git status -s") == "?? ../b\n"
    assert await boxed.changed(await boxed.commit()) == ["b"]
