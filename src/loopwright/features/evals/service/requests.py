"""Builds the request for an evaluation of a named suite or Skill."""

from pathlib import Path
from typing import Any

from loopwright.client.session import make_request
from loopwright.features.evals.schema.workflow import EvaluateRequest


def evaluation_request(suite: str | Path | None, repo: str | Path, **options: Any) -> EvaluateRequest:
    is_a_path = suite and (Path(suite).is_file() or any(mark in str(suite) for mark in "/."))
    named = str(Path(suite).absolute()) if suite and is_a_path else suite and str(suite)
    verb = {"run": "Evaluate"}.get(job := options.get("job", "run"), str(job).title())
    goal = f"{verb} {options.get('target') or Path(suite or '').name}"
    return make_request(EvaluateRequest, goal=goal, suite=named, repo=str(repo), **options)
