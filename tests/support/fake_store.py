"""A store in memory, on which a feature's real activities can run beside the core's fakes."""

from types import SimpleNamespace


class FakeStore:
    """It is its own transaction."""

    def __init__(self, fakes):
        self._fakes, self.blobs, self.results = fakes, fakes, _Results()
        self.records = SimpleNamespace(status=fakes.status)

    async def spec(self, key):
        return self._fakes.records[key].spec

    async def put(self, content):
        return self.blobs.put(content)

    async def write(self, work):
        return work(self)

    async def write_in(self, _run, work):
        return work(self)

    write_under = write_in


class _Results:
    def __init__(self):
        self._rows = {}

    def put(self, run, content, name=""):
        self._rows[run, type(content), name] = content.model_copy(deep=True)

    def get(self, run, kind, name=""):
        row = self._rows.get((run, kind, name))
        return row and row.model_copy(deep=True)

    one = get

    def all(self, run, kind):
        return [self.get(*key) for key in self._rows if key[:2] == (run, kind)]
