from loopwright.domain.runs.payloads import as_result
from loopwright.domain.runs.status import RunStatus


def test_a_result_is_cut_only_when_it_would_not_fit_a_payload():
    assert as_result(RunStatus(id="a", answer="a" * 200_000)).answer == "a" * 200_000

    many_answers = as_result(RunStatus(id="a", answer="答" * 1_000_000, output=[1]))
    assert "characters left out" in many_answers.answer and many_answers.output == [1]

    worst = as_result(RunStatus(id="a", goal="\1" * 100_000, answer="\1" * 10**6, output="a" * 3_000_000))
    assert len(worst.model_dump_json().encode()) < 1_500_000
