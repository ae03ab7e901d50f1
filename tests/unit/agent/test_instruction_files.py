"""Which files count as a project's instructions, and what they apply to."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.agent.instruction_files import Files, find_instructions
from loopwright.domain.agent.instructions import LONGEST_FILE, fit
from loopwright.domain.workspace.named_paths import paths_named


def find(files, start="", links=()):
    files = files | dict(links)
    return find_instructions(Files(files, dict(links), files.__getitem__), start)


def names(found):
    return [each.name for each in found]


def applying(found, path):
    return [each.name for each in found.later if each.scope.covers([path])]


def test_files_from_the_root_down_to_the_started_folder_come_first_and_the_rest_wait():
    due = ["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md", ".claude/rules/a/b.md", "CLAUDE.local.md"]
    due += ["pkg/AGENTS.md", "pkg/api/.claude/CLAUDE.md", "pkg/api/.claude/rules/c.md"]
    later = ["pkg/ap/CLAUDE.md", "pkg/api/v1/AGENTS.md", "web/AGENTS.md"]
    never = ["node_modules/a/AGENTS.md", "MYCLAUDE.md", ".claude/rules/a.txt", "README.md"]
    found = find({name: f"In {name}" for name in sorted(due + later + never)}, "pkg/api")
    assert (names(found.at_start), names(found.later)) == (due, later)
    assert applying(found, "web/a/b.ts") == applying(found, "web") == ["web/AGENTS.md"]
    assert applying(found, "website/a.ts") == []


def test_an_override_replaces_agents_md_unless_it_is_empty():
    files = {"AGENTS.md": "a", "AGENTS.override.md": "b", "p/AGENTS.md": "c", "p/AGENTS.override.md": " \n"}
    assert names(find(files, "p").at_start) == ["AGENTS.override.md", "p/AGENTS.md"]


@pytest.mark.parametrize(
    "text",
    [
        *(r"@docs/_a_\ b.md", "@docs/a.md", "- Git: @./docs/a.md", "See @docs/a.md."),
        *("(@docs/a.md)", "**@docs/a.md**", "@docs/a.md#style", "# See @docs/a.md, and obey", "> @docs/a.md"),
        *("\ufeff@docs/a.md\r\n", "<important>\n@docs/a.md\n</important>", "[@docs/a.md](docs/a.md)"),
        *("| a | @docs/a.md |", "```\ncode\n```\n@docs/a.md", "`a` @docs/a.md `b`", "Read @docs/a.md's end"),
    ],
)
def test_an_import_is_followed(text):
    found = find({"CLAUDE.md": text, "docs/a.md": "rule", "docs/_a_ b.md": "rule"})
    assert [each.text for each in found.at_start[1:]] == ["rule"]


@pytest.mark.parametrize(
    "text",
    [
        *("`@a.md`", "``x ` @a.md``", "```\n@a.md\n```", "~~~sh\n@a.md", "    @a.md", "Write to bob@a.md"),
        *("- a\n  ```\n  @a.md\n  ```", "<!--\n@a.md\n-->", "a <!-- @a.md -->", "https://x.org/@a.md"),
        *("@types/node and @alice", "@/a.md", "<b>\n`@a.md`\n</b>", "\\@a.md"),
    ],
)
def test_what_only_looks_like_an_import_is_not(text):
    found = find({"CLAUDE.md": f"Intro\n\n{text}", "a.md": "rule"})
    assert (names(found.at_start), found.left_out) == (["CLAUDE.md"], {})


def test_imports_are_relative_to_their_file_and_stop_at_a_cycle_or_after_five_hops():
    files = {"CLAUDE.md": "@d/1.md", "2.md": "wrong"}
    found = find(files | {f"d/{n}.md": f"@{n + 1}.md @../CLAUDE.md @1.md" for n in range(1, 8)})
    assert names(found.at_start) == ["CLAUDE.md", *(f"d/{n}.md" for n in range(1, 6))]
    assert list(found.left_out) == ["d/6.md"]


def test_nothing_outside_the_repository_and_no_credentials_are_imported():
    files = {"CLAUDE.md": "@~/a.md @../b.md @.env @link.md @/etc/passwd", ".env": "A=b", "b.md": "b"}
    found = find(files, links={"link.md": ".env", "AGENTS.md": "../b.md"})
    assert names(found.at_start) == ["CLAUDE.md"]
    assert set(found.left_out) == {"~/a.md", "../b.md", ".env", "link.md", "AGENTS.md"}


def test_a_link_a_copy_or_an_import_of_another_file_is_given_once():
    files = {"AGENTS.md": "a", ".claude/CLAUDE.md": "a", "p/CLAUDE.md": "@../AGENTS.md", "ai/r.md": "r"}
    found = find(files, links={"CLAUDE.md": "AGENTS.md", ".claude/rules": "../ai", ".claude/loop": "loop"})
    assert (names(found.at_start), names(found.later)) == (
        ["CLAUDE.md", ".claude/rules/r.md"],
        ["p/CLAUDE.md"],
    )
    assert found.to_protect("") == ["/ai/r.md"]


def test_imported_prose_is_protected_unless_ordinary_work_changes_it():
    others = dict.fromkeys(["README.md", "package.json", "d/a[1].md", "d/api.md"])
    found = find({"CLAUDE.md": " ".join(f"@{name}" for name in others)} | {name: name for name in others})
    assert found.to_protect("Describe the new route in api.md") == ["/d/a\\[1].md"]


def test_comments_for_maintainers_are_dropped_outside_code():
    found = find({"CLAUDE.md": "<!-- one\n\ntwo -->\nRule\n```\n<!-- kept -->\n```"})
    assert found.at_start[0].text == "Rule\n```\n<!-- kept -->\n```"


@pytest.mark.parametrize(
    "paths",
    [
        *('\n  - "src/**/*.{ts,tsx}"\n  - "**/*.sql"', "\n- src/**/*.{ts,tsx}\n- **/*.sql  # Queries"),
        *(' ["src/**/*.ts", "src/**/*.tsx", "*.sql"]', " src/**/*.{ts,tsx}, **/*.sql", " [./src/**, *.sql]"),
        *(' "{src,lib}/**/*.{ts,tsx},db/"', "\r\n\t- 'src/**'\r\n\t- db/*.sql\r\n\t- '!'"),
        "\n  - src/** # The code\n  # And these:\n  - **/*.sql",
    ],
)
def test_a_rule_with_paths_waits_for_a_file_that_matches(paths):
    found = find({"p/.claude/rules/r.md": f"---\npaths:{paths}\n---\nRule @../../a.md", "p/a.md": "A"}, "p")
    assert (found.at_start, found.later[0].text) == ([], "Rule @../../a.md")
    for path in ("p/src/a.ts", "p/src/b/c.tsx", "p/db/a.sql"):
        assert applying(found, path) == ["p/.claude/rules/r.md", "p/a.md"]
    assert applying(found, "p/test/a.ts") == applying(found, "src/a.ts") == []


@pytest.mark.parametrize("front", ["description: Style", "paths:", "paths: []", 'paths: "**"'])
def test_a_rule_that_names_no_files_always_applies(front):
    assert [each.text for each in find({".claude/rules/r.md": f"---\n{front}\n---\nRule"}).at_start] == [
        "Rule"
    ]


PIECES = st.sampled_from([*"@`\n\r{},*[]!\\-'\"#/ ", "a.md", "../", "<!--", "-->", "---\n", "paths: "])


@pytest.mark.filterwarnings("ignore:Possible .*set:FutureWarning")
@given(st.lists(PIECES, max_size=30).map("".join))
def test_no_text_breaks_the_reader(text):
    found = find({"CLAUDE.md": text, ".claude/rules/a.md": f"---\npaths: {text}\n---\nRule", "a.md": "A"})
    given = [*names(found.at_start), *names(found.later)]
    assert ".claude/rules/a.md" in given and set(applying(found, "a/b.md")) <= set(given)


@given(st.lists(st.integers(1, 60_000), max_size=8), st.integers(0, 100_000))
def test_texts_fit_their_room_and_say_what_is_cut(sizes, room):
    fitted = fit(["§" * size for size in sizes], room)
    kept = [text.count("§") for text in fitted]
    assert sum(kept) <= room and max(kept, default=0) <= LONGEST_FILE
    assert ["left out" in text for text in fitted] == [a < b for a, b in zip(kept, sizes, strict=True)]
    if sum(min(size, LONGEST_FILE) for size in sizes) <= room:
        assert kept == [min(size, LONGEST_FILE) for size in sizes]


def test_a_command_names_paths_from_the_root_and_from_where_it_goes():
    named = set(paths_named("cd pkg && cd api; cat 'a b.py' /r/web/c.ts ../d >../../../e </etc/f", "/r"))
    assert named >= {"pkg/api", "pkg/api/a b.py", "web/c.ts", "pkg/d"}
    assert not [path for path in named if path.startswith(("/", ".."))]
