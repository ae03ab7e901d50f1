"""`optimize` and `experiments` on the shipped example. The model is scripted: this shows the harness."""

import csv
import shlex
import shutil

from harness import CHECKOUT, commit

from loopwright.testing import answer, bash, by_turn, steps

EXAMPLE = CHECKOUT / "examples/compress"
IDEAS = [
    {"hypothesis": "=Look further [bold]back", "kind": "scalar", "change": "Widen it"},
    {"hypothesis": "Borrow a library", "kind": "structural", "change": "Borrow zlib"},
]


def make(request):
    if "Borrow zlib" in request.text:
        return bash("echo 'from zlib import compress, decompress' > codec.py")
    return bash("sed -i 's/^WINDOW = 32/WINDOW = 255/' codec.py")


async def test_the_example_is_optimized_shown_and_exported(real_flow, tmp_path):
    shutil.copytree(EXAMPLE, real_flow.repo, dirs_exist_ok=True)
    commit(real_flow.repo, {})
    answers = (answer({"analysis": "Repeats lie far apart.", "experiments": each}) for each in (IDEAS, []))
    real_flow.script(maker=by_turn(make, "Done."), experimenter=steps(*answers))
    command = shlex.split((EXAMPLE / "README.md").read_text().splitlines()[3])[1:]

    done = await real_flow.cli(
        *command, "--experiments", 2, "--parallel", 2, "--metric-pattern", r"(\d+) bytes", "--id", "zip"
    )
    assert done.returncode == 0 and done.stdout.startswith("verified: zip (2 experiments"), done.stdout
    for said in (
        "10,650 (3 measurements",
        "confirmed afresh",
        "[bold]back",
        "● kept",
        "Repeats lie far apart",
    ):
        assert said in done.stdout
    assert "zip/experiment-1" not in done.stdout

    chart = tmp_path / "new/chart.svg"
    rows = list(
        csv.DictReader(
            (await real_flow.cli("experiments", "zip", "--csv", "-", "--chart", chart)).stdout.splitlines()
        )
    )
    assert [row["result"] for row in rows] == ["kept", "failed"] and rows[0]["hypothesis"].startswith("'=")
    assert "Borrow a library" in chart.read_text()
    assert (await real_flow.json("experiments", "zip"))["metric"]["protected"] == ["bench.py", "corpus/"]

    for arguments, advice in [
        (("optimize", "Go", "--metric", "echo 1"), "one of --minimize and --maximize"),
        (("experiments", "zip", "--chart", "chart.png"), "end its name in .svg"),
        (("experiments", "zip", "--csv", "-", "--json"), "would both print"),
        (("experiments", "zip", "--csv", tmp_path), "cannot be written"),
        (("experiments", rows[0]["run"]), "is not a run of"),
    ]:
        refused = await real_flow.cli(*arguments)
        assert refused.returncode == 2 and advice in refused.stderr
