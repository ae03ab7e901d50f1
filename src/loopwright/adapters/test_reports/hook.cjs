// Every Node process of a check loads this. In Jest and Vitest, it asks for a JSON report.
const folder = process.env.LOOPWRIGHT_REPORTS;
const program = /\/(?:\.bin\/|bin\/)?(jest|vitest)(?:\.m?js)?$/.exec(process.argv[1] || "");

if (folder && program && process.argv[1].includes("/node_modules/") && !process.env.PYTEST_CURRENT_TEST) {
  delete process.env.LOOPWRIGHT_REPORTS; // Runners that the tests start must not report.
  const has = (pattern) => process.argv.some((argument) => pattern.test(argument));
  const file = `${folder}/out/${process.pid}.json`;
  const flags =
    program[1] === "jest"
      ? ["--json", `--outputFile=${file}`]
      : [...(has(/^--reporter/) ? [] : ["--reporter=default"]), "--reporter=json", `--outputFile.json=${file}`];
  // A check that reads such a report itself must still get it.
  if (!has(/^--(json|outputFile(\.json)?|reporter=json)(=|$)/)) {
    const end = process.argv.indexOf("--");
    process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
  }
}
