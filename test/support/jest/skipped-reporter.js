import { relative } from 'node:path';

/** Lists the suites that were skipped for a missing program at the end of a run. With CI=true, any skipped test fails the run. */
export default class SkippedReporter {
  #config;
  #error;

  constructor(config) {
    this.#config = config;
  }

  onRunComplete(_contexts, { testResults }) {
    const skipped = testResults.flatMap(({ testFilePath, testResults: tests }) =>
      tests
        .filter(({ status }) => status !== 'passed' && status !== 'failed')
        .map((test) => ({ ...test, file: relative(this.#config.rootDir, testFilePath) })),
    );

    const suites = new Set(
      skipped.flatMap(({ file, ancestorTitles }) =>
        ancestorTitles.filter((title) => /\(needs .+\)$/.test(title)).map((title) => `  ${file}: ${title}`),
      ),
    );
    if (suites.size > 0) {
      console.error(`\nThese suites did NOT run, because a program is missing:\n${[...suites].join('\n')}`);
      console.error('To enable them (it uses apt-get, and micromamba, mamba or conda for MongoDB): npm run servers');
    }

    if (process.env.CI === 'true' && !this.#config.testNamePattern && skipped.length > 0) {
      const names = skipped.map(({ file, fullName }) => `  ${file}: ${fullName}`);
      this.#error = new Error(`With CI=true no test may be skipped, but these were:\n${names.join('\n')}`);
      console.error(`\n${this.#error.message}`);
    }
  }

  getLastError() {
    return this.#error;
  }
}
