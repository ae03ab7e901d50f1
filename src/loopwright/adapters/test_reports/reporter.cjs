// A reporter for `node --test` in the shape of Jest's JSON. Node's JUnit reporter counts an empty file as a test.
const { resolve } = require("node:path");
const { inspect } = require("node:util");

module.exports = async function* (events) {
  const testResults = [];
  const titles = [];
  const cancelled = [];
  for await (const { type, data } of events) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const status = data.skip || data.todo ? "skipped" : type === "test:pass" ? "passed" : "failed";
    const name = data.file || data.name;
    if (resolve(data.name) === resolve(name)) {
      testResults.push({ name, status, assertionResults: [] });
    } else if (data.details?.type === "suite") {
      // The tests that a suite's hook kept from running say only that they were cancelled.
      const error = data.details.error;
      for (const test of cancelled.splice(0)) {
        if (error?.failureType === "hookFailed") test.failureMessages = [inspect(error.cause ?? error)];
        else if (data.nesting) cancelled.push(test);
      }
    } else {
      const ancestorTitles = titles.slice(0, data.nesting);
      const error = data.details?.error;
      const failureMessages = error ? [inspect(error.cause ?? error)] : [];
      const unready = error?.failureType === "hookFailed";
      const test = { ancestorTitles, title: data.name, status: unready ? "errored" : status, failureMessages };
      if (error?.failureType === "cancelledByParent") cancelled.push(test);
      testResults.push({ name, assertionResults: [test] });
    }
  }
  yield JSON.stringify({ testResults });
};
