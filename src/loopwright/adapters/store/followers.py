"""Finds the followers of pull requests. Each is a row of the results, under a key of its own."""

from sqlalchemy import select

from loopwright.adapters.store.schema import Rows, results
from loopwright.domain.runs.spec import Spec
from loopwright.features.following.schema.follower import Follower, follower_key


class FollowerRows(Rows):
    def all(self) -> list[Follower]:
        texts = self._db.scalars(select(results.c.content).filter_by(kind=Follower.stored_kind))
        return [Follower.model_validate_json(text) for text in texts]

    def of_run(self, key: str) -> list[Follower]:
        return self.of(key, self._tx.records.spec(key))

    def of(self, key: str, spec: Spec) -> list[Follower]:
        """Return those of the pull requests that the run's chain has, or that a triage opened for it."""
        records = self._tx.records
        run, newest = records.bare(key), records.bare(records.newest_revision(key))
        posts = [*run.published, spec.legacy.pull_request, *newest.published]
        if spec.depth and run.branch:
            posts += [it for it in records.bare(records.root(key)).published if it.branch == run.branch]
        keys = dict.fromkeys(follower_key(post) for post in posts if post and post.branch)
        return [found for each in keys if (found := self._tx.results.get(each, Follower))]
