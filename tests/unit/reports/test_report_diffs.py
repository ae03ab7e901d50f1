"""A report's diff, from what git really prints."""

import html
import re

import pytest
from harness import commit, git, make_repo
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.git.mirror import Mirrors
from loopwright.features.reports.io import diffs, highlighter
from loopwright.features.reports.io.pages import environment
from loopwright.features.reports.logic.diffs import IN_A_REPORT, WHOLE, by_file
from loopwright.features.reports.logic.highlights import Line, as_html, changed_words, colours

DOCUMENTED = 'def f():\n    """Start.\n' + "    if x\n" * 9 + '    """\n    return 1000\n'
ODD = 'a b/é "q"\t\u202e.txt'


def text_of(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


async def test_each_kind_of_change_reads_clearly_and_is_highlighted_once(tmp_path, monkeypatch):
    files = {"f.py": DOCUMENTED, "old": "same\n", "run": "", "link": "a\n", "gone": "a\n", "dos": "a\nb\n"}
    base = git(repo := make_repo(tmp_path / "repo", files), "rev-parse", "HEAD")
    git(repo, "mv", "old", "new")
    git(repo, "rm", "-q", "gone", "link")
    (repo / "link").symlink_to("new")
    (repo / "run").chmod(0o755)
    changed = DOCUMENTED.replace("1000", "1024")
    commit(repo, {"f.py": changed, ODD: "<b>\x1b[0m\u202e", "bin": "\0", "dos": "a\r\nb\n"})
    wanted = [diffs.Comparison(str(repo), base, git(repo, "rev-parse", "HEAD"), IN_A_REPORT)]
    await (mirrors := Mirrors(tmp_path / "home")).fetch(str(repo), wanted[0].commit)
    (diff,) = await diffs.read_diffs(mirrors, wanted)

    assert {file.path: file.notes for file in diff.files} == {
        ODD: ["new file"],
        "bin": ["new file", "binary"],
        "dos": [],
        "f.py": [],
        "gone": ["deleted file"],
        "link": ["file became symbolic link"],
        "new": ["renamed from old"],
        "run": ["now executable"],
    }
    rows = next(file.rows for file in diff.files if file.path == "f.py")
    assert [(row.old, row.new) for row in rows[-3:]] == [(12, 12), (13, None), (None, 13)]
    assert rows[1].html == '<span class="s">    if x</span>'  # The hunk begins inside the string.
    assert rows[-1].html == '    <span class="k">return</span> <mark><span class="n">1024</span></mark>'
    page = environment().get_template("diff.html.j2").module.files(diff, "file")
    assert "<b>U+001B[0mU+202E" in text_of(page) and not re.search("<b>|[\x1b\u202e]", page)
    assert ODD in map(html.unescape, re.findall('data-path="(.*?)"', page))
    assert page.count('data-remark="CRLF"') == 1 and "No newline" in page

    monkeypatch.setattr(diffs, "highlight", None)
    assert await diffs.read_diffs(mirrors, wanted) == [diff]


def test_a_diff_is_counted_whole_and_a_long_file_hides_no_short_one():
    def patch(name, lines):
        return f"diff --git a/{name} b/{name}\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- x\n" + "+y\n" * lines

    diff = by_file("".join(patch(f"a b/{n}", 2 if n == 99 else 1000) for n in range(150)))
    first, last = diff.files[0], diff.files[-1]
    assert (first.path, first.added, first.removed, last.lines_left_out) == ("a b/0", 1000, 1, 0)
    assert (diff.added, diff.files_left_out, sum(len(f.lines) for f in diff.files)) == (149_002, 50, 4000)
    assert last.path in diff.unfolded and len(diff.unfolded) < 50
    wide = by_file(patch("a", 0) + f"+{'y' * 2000}\n" * 2000, WHOLE).files[0].rows
    assert sum(len(row.text) for row in wide) < 3_000_000 and len(wide[-1].text) + wide[-1].cut == 2000


def test_each_side_is_lexed_apart_and_only_lines_that_are_alike_are_paired():
    lines = [Line("removed", "/* a = 1", None), Line("added", "unrelated()", 1), Line("added", "a = 1", 2)]
    found = colours("x.js", [*lines, Line("same", "b /* c */", 3)])
    assert (8, "c") in found[0] and (9, "c") not in found[3] and (7, "c") in found[3]
    assert changed_words(lines) == {0: [(0, 3)], 2: []}


@given(
    st.sampled_from(["x.py", "x.html", "x.md", "x"]),
    st.lists(
        st.tuples(st.sampled_from(["same", "added", "removed"]), st.text("<>&\"'# ab\\*`é\t", max_size=9))
    ),
)
def test_highlighting_changes_no_text(path, rows):
    lines = [Line(kind, text, None) for kind, text in rows]
    tokens, changed = colours(path, lines), changed_words(lines)
    for n, line in enumerate(lines):
        assert text_of(as_html(line.text, tokens.get(n, []), changed.get(n, ()))) == line.text


@pytest.mark.timeout(60)
def test_a_lexer_that_never_ends_costs_only_its_colours(monkeypatch):
    monkeypatch.setattr(highlighter, "_A_STEP", 0.02)
    assert highlighter.in_time(lambda: re.match("(a+)+$", "a" * 99 + "b")) == {}
