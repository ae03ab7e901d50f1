// Every Node process of a check loads this. In Jest, Vitest and Mocha, it arranges for a JSON report.
const { writeFileSync } = require("node:fs");

const folder = process.env.LOOPWRIGHT_REPORTS;
const script = process.argv[1] || "";
const program = /\/_?(jest|vitest|mocha)(?:\.m?js)?$/.exec(script)?.[1];
const has = (pattern) => process.argv.slice(2).some((argument) => pattern.test(argument));
const runsNoTests =
  has(/^(--(version|help|init|listTests|showConfig|clearCache|list-\w+)|-h)$/) ||
  has(program === "mocha" ? /^-V$/ : /^-v$/) ||
  (program !== "jest" && /^(init|list|bench)$/.test(process.argv[2]));

if (folder && program && script.includes("/node_modules/") && !runsNoTests && !process.env.PYTEST_CURRENT_TEST) {
  delete process.env.LOOPWRIGHT_REPORTS; // Runners that the tests start must not report.
  const file = `${folder}/out/${process.pid}.json`;
  if (program === "mocha") {
    if (require("./mocha.cjs")(script, file)) writeFileSync(file, "");
    process.env.LOOPWRIGHT_MOCHA = `${process.pid} ${file}`;
  } else if (!has(/^--(json|outputFile(\.json)?|reporter=json)(=|$)/)) {
    // A check that reads such a report itself must still get it.
    const flags =
      program === "jest"
        ? ["--json", `--outputFile=${file}`]
        : [...(has(/^--reporter/) ? [] : ["--reporter=default"]), "--reporter=json", `--outputFile.json=${file}`];
    const files = process.env.LOOPWRIGHT_ONLY_FILES?.split("\n") ?? [];
    flags.push(...files.map((name) => (program === "jest" ? name.replace(/[^\w]/g, ".") : name)));
    const end = process.argv.indexOf("--");
    process.argv.splice(end < 0 ? process.argv.length : end, 0, ...flags);
    writeFileSync(file, "");
  }
} else if (process.env.LOOPWRIGHT_MOCHA?.startsWith(`${process.ppid} `) && /\/mocha\/lib\/cli\/cli/.test(script)) {
  // Given an option for Node, Mocha runs the tests in a child process.
  require("./mocha.cjs")(script, process.env.LOOPWRIGHT_MOCHA.replace(/^\d+ /, ""));
}
