"""Checks the learning benchmark as an analyst would: from the questions' words and the committed file."""

import json
import re
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from loopwright.adapters.git.command import Git
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.io.learning_benchmark import build

TRAPS = {"money-unit", "join-key", "time-zone", "soft-delete", "schema-change"}
FILTERS = {
    r"order (\d+)": "id = ?",
    r"the (\w+ (?:Bowl|Jar|Lamp|Tray|Vase))": "product = ?",
    r"the customer (\w+ \w+) spent": "customer = ?",
    r"customers in (\w+)": "town = ?",
    r"from (\S+) to (\S+) inclusive": "day BETWEEN ? AND ?",
}
QUERIES = {
    "shipping included": "SELECT printf('%.2f', sum(dollars)) FROM chosen",
    "How many orders": "SELECT count(*) FROM chosen",
    "How many units": "SELECT sum(quantity) FROM chosen",
    "On which business day": "SELECT day FROM chosen",
    "Which customer": """SELECT customer FROM (
        SELECT customer, rank() OVER (ORDER BY sum(quantity) DESC) AS place
        FROM chosen WHERE customer IS NOT NULL GROUP BY customer) WHERE place = 1""",
}


def cases_of(benchmark):
    return [json.loads(line) for line in benchmark.suite.read_text().splitlines()]


@pytest.fixture(scope="module", params=[0, 1, 2, 3, 4, 102])  # the first shop of 102 is drawn again
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("benchmark")
    benchmark = build(folder, request.param)
    git, databases = Git(benchmark.repo), {}
    for commit in git("rev-list", "--reverse", "--all").split():
        (folder / commit).write_bytes(git.raw("cat-file", "blob", f"{commit}:shop.db"))
        databases[commit] = sqlite3.connect(folder / commit)
    yield SimpleNamespace(benchmark=benchmark, git=git, cases=cases_of(benchmark), databases=databases)
    for database in databases.values():
        database.close()


def column(database, query, *values):
    return [row[0] for row in database.execute(query, values)]


def conventions(database):
    """Works out how to read the database, from nothing but the database."""
    _, _, _, _, goods, shipping, *_ = column(database, "SELECT name FROM pragma_table_info('orders')")
    (scaled,) = (
        name
        for name in (goods, shipping)
        if column(database, f"SELECT DISTINCT typeof({name}) FROM orders") == ["integer"]
    )
    (key,) = (
        name
        for name in column(database, "SELECT name FROM pragma_table_info('customers')")
        if column(
            database,
            f"""SELECT count(*) = (SELECT count(*) FROM orders) FROM orders o
            JOIN customers c ON c.{name} = o.customer_id AND c.postcode = o.postcode""",
        )[0]
    )
    notes = " ".join(column(database, "SELECT note FROM migrations"))
    return SimpleNamespace(
        scaled=scaled,
        plain=shipping if scaled == goods else goods,
        per_dollar=1000 if "one more digit" in notes else 100,
        key=key,
        deleted=re.search(r"deleted orders, in state (\d)", notes)[1],
        offset=column(database, "SELECT value FROM settings WHERE name = 'utc_offset'")[0],
    )


def sales(known, overlooked=()):
    per_dollar = (
        1 if "money-unit" in overlooked else 100 if "schema-change" in overlooked else known.per_dollar
    )
    return f"""
        SELECT o.id, quantity, p.name AS product, c.name AS customer, town,
            {known.plain} + {known.scaled} / {per_dollar}.0 AS dollars,
            date(placed_at, '{"+00:00" if "time-zone" in overlooked else known.offset}') AS day
        FROM orders o JOIN products p ON p.id = product_id
        LEFT JOIN customers c ON c.{"id" if "join-key" in overlooked else known.key} = customer_id
        WHERE {"true" if "soft-delete" in overlooked else f"state != {known.deleted}"}"""


def answers(database, known, goal, overlooked=()):
    found = {test: match.groups() for pattern, test in FILTERS.items() if (match := re.search(pattern, goal))}
    (query,) = (query for words, query in QUERIES.items() if words in goal)
    chosen = f"SELECT * FROM ({sales(known, overlooked)}) WHERE {' AND '.join(found)}"
    values = [value for groups in found.values() for value in groups]
    return [str(value) for value in column(database, f"WITH chosen AS ({chosen}) {query}", *values)]


def each_case(built):
    known = {commit: conventions(database) for commit, database in built.databases.items()}
    return [(case, built.databases[case["commit"]], known[case["commit"]]) for case in built.cases]


def test_sql_on_the_committed_file_gives_each_answer_with_no_tie(built):
    for case, database, known in each_case(built):
        assert answers(database, known, case["goal"]) == [case["expected"]], case
        assert case["expected"].strip("0."), case


def test_the_tags_are_exactly_the_traps_that_change_the_answer(built):
    for case, database, known in each_case(built):
        spoiling = {t for t in TRAPS if case["expected"] not in answers(database, known, case["goal"], [t])}
        assert spoiling == set(case["tags"]), case
        assert case["expected"] not in answers(database, known, case["goal"], TRAPS), case


def test_the_daily_close_reconciles_only_when_read_rightly(built):
    def reconciles(database, overlooked):
        query = f"""SELECT day, count(*), round(sum(dollars), 2)
            FROM ({sales(conventions(database), overlooked)}) GROUP BY day"""
        return set(database.execute("SELECT * FROM daily_close")) <= set(database.execute(query))

    before, after = built.databases.values()
    for database in (before, after):
        assert reconciles(database, [])
        assert not any(reconciles(database, [trap]) for trap in ("money-unit", "time-zone", "soft-delete"))
    assert not reconciles(after, ["schema-change"])


def test_thirty_questions_change_commit_midway(built):
    before, after = built.databases
    assert [case["id"] for case in built.cases] == [f"q{n:02}" for n in range(1, 31)]
    assert [case["commit"] for case in built.cases] == [before] * 15 + [after] * 15
    assert len({case["goal"] for case in built.cases}) == 30
    assert len({case["expected"] for case in built.cases}) == 30
    assert built.git("status", "--porcelain") == ""


def test_the_first_and_last_ten_are_alike_but_for_the_stale_lesson(built):
    def mix(cases):
        return sorted(
            (sorted(set(case["tags"]) - {"schema-change"}), case["goal"].partition("Answer")[2])
            for case in cases
        )

    assert mix(built.cases[:10]) == mix(built.cases[20:])
    for trap in TRAPS:
        assert sum(trap in case["tags"] for case in built.cases[20:]) >= 4


def test_neither_questions_nor_readme_name_a_trap(built):
    texts = [(built.benchmark.repo / "README.md").read_text(), *(case["goal"] for case in built.cases)]
    assert not re.search(r"(?i)cents|utc|zone|local|delet|state|join|_no|renam", " ".join(texts))


def test_the_repository_holds_no_question_and_no_total(built):
    """Names, dates and small numbers are in any such database; totals would have to be put there."""
    assert not built.benchmark.suite.is_relative_to(built.benchmark.repo)
    kinds = built.git("cat-file", "--batch-all-objects", "--batch-check=%(objecttype)").split()
    assert sorted(kinds) == ["blob"] * 3 + ["commit"] * 2 + ["tree"] * 2
    objects = built.git.raw("cat-file", "--batch-all-objects", "--batch")
    for case in built.cases:
        assert case["goal"].encode() not in objects
        if "money-unit" in case["tags"]:
            database = built.databases[case["commit"]]
            assert case["expected"].encode() not in objects
            assert float(case["expected"]) not in column(database, "SELECT takings_dollars FROM daily_close")


def test_a_seed_gives_the_same_suite_whatever_the_git_config(tmp_path, monkeypatch):
    first = build(tmp_path / "first", 7)
    (tmp_path / "ignored").write_text("*.db\n")
    (tmp_path / ".gitconfig").write_text(
        f"[commit]\ngpgsign = true\n[core]\nexcludesFile = {tmp_path}/ignored\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    assert build(tmp_path / "second", 7).suite.read_text() == first.suite.read_text()


def test_seeds_differ_in_answers_order_and_conventions(tmp_path):
    benchmarks = [build(tmp_path / str(seed), seed) for seed in (1, -1, 2, 3)]
    suites = [cases_of(benchmark) for benchmark in benchmarks]
    assert len({(case["goal"], case["expected"]) for suite in suites for case in suite}) == 120
    assert len({str([case["tags"] for case in suite]) for suite in suites}) == 4
    known = []
    for benchmark in benchmarks:
        with closing(sqlite3.connect(benchmark.repo / "shop.db")) as database:
            known.append(vars(conventions(database)))
    for convention in ("scaled", "key", "deleted", "offset"):
        assert len({each[convention] for each in known}) > 1, convention


def test_a_folder_that_cannot_be_used_is_refused(tmp_path):
    (tmp_path / "suite.jsonl").write_text("mine")
    with pytest.raises(LoopwrightError, match="Choose an empty folder"):
        build(tmp_path, 1)
    with pytest.raises(LoopwrightError, match="Cannot create"):
        build(tmp_path / "suite.jsonl", 1)
    assert (tmp_path / "suite.jsonl").read_text() == "mine"
