// Writes Mocha's results in the shape of Jest's JSON. Mocha takes one reporter, which must stay the check's own.
const { realpathSync, writeFileSync } = require("node:fs");
const { createRequire } = require("node:module");

function listen(emitters, listener) {
  const emit = emitters.prototype.emit;
  emitters.prototype.emit = function (...event) {
    listener(this, ...event);
    return emit.apply(this, event);
  };
}

module.exports = function (script, report) {
  let Mocha;
  try {
    Mocha = createRequire(realpathSync(script))("mocha");
  } catch {
    return false;
  }
  const { Runner, Suite } = Mocha.default ?? Mocha;
  const write = (testResults, wasInterrupted) => writeFileSync(report, JSON.stringify({ testResults, wasInterrupted }));
  const results = new Map();
  let loading, first;

  function record(test, status, error) {
    const titles = test.titlePath();
    const failureMessages = error ? [String(error.stack || error.message)] : [];
    const result = { ancestorTitles: titles.slice(0, -1), title: titles.at(-1), status, failureMessages };
    results.set(test, { name: test.file ?? "", assertionResults: [result] });
  }

  listen(Suite, (_, event, __, file) => {
    if (!first && event === "pre-require") loading = file;
    if (!first && event === "post-require") loading = undefined;
  });
  process.on("exit", (status) => {
    if (loading && status) write([{ name: loading, status: "failed", assertionResults: [] }], true);
  });

  function select(suite, only) {
    suite.tests = suite.tests.filter((test) => only.test(test.title));
    for (const each of suite.suites) select(each, only);
  }

  listen(Runner, (runner, event, test, error) => {
    const only = process.env.LOOPWRIGHT_ONLY;
    if (event === "start" && !first && only) select(runner.suite, new RegExp(only));
    if (event === "start") first ??= runner;
    if (runner !== first) return; // A test may run Mocha too.
    if (event === "pass") record(test, "passed");
    if (event === "pending") record(test, "skipped");
    if (event === "fail" && test.type !== "hook") record(test, "failed", error);
    if (event === "fail" && test.type === "hook") {
      // The tests that a hook kept from running stand for it, since it has no result once it works again.
      const tests = [];
      test.parent?.eachTest?.((each) => tests.push(each));
      const left = tests.filter((each) => !results.has(each) && !each.isPending());
      for (const each of left.length ? left : tests.length ? tests.slice(-1) : [test]) record(each, "errored", error);
    }
    if (event === "end") write([...results.values()], Boolean(runner.failures && runner.suite.bail()));
  });
  return true;
};
