import { existsSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { Argument, Command, InvalidArgumentError, Option } from 'commander';
import type { BenchmarkCase } from './harness/benchmark-case.ts';
import { getNames, type Candidate } from './harness/candidate.ts';
import type { Store } from './harness/database.ts';
import { describeRun, mergeSavedCandidates, saveCaseResult, type CaseResult } from './harness/results.ts';
import { addBaselines, expandAlternatives, runCase } from './harness/rounds.ts';
import type { TrialOptions } from './harness/run-trial.ts';
import { Servers } from './harness/servers.ts';
import { loadCases, suiteNames } from './harness/suites.ts';
import { QUEUE_NAMES } from './queues/catalog.ts';
import { printBaselineComparison, printCase, printColumns, printGoals } from './report/terminal.ts';

interface Options extends TrialOptions {
  cases?: string[];
  store?: Store;
  only?: string[];
  rounds: number;
  tune?: boolean;
  list?: boolean;
}

const parseList = (text: string): string[] =>
  text
    .toLowerCase()
    .split(/[\s,]+/)
    .filter(Boolean);

function parsePositiveNumber(text: string): number {
  if (!(Number(text) > 0)) throw new InvalidArgumentError('Expected a number greater than 0.');
  return Number(text);
}

function parseBuiltCheckout(directory: string): string {
  if (!['package.json', 'dist', 'node_modules'].every((entry) => existsSync(join(directory, entry)))) {
    throw new InvalidArgumentError('Expected a checkout of this package in which "npm ci" has installed and built it.');
  }
  // Node reports module URLs with symbolic links resolved, and the resolve hook compares them with this path.
  return realpathSync(directory);
}

const program = new Command('npm run bench --')
  .addArgument(new Argument('[suites...]').choices(suiteNames).default(['core']))
  .option('--cases <ids>', 'only these cases, separated by commas', parseList)
  .addOption(new Option('--store <store>', 'only the cases of this store').choices(['postgres', 'mongo']))
  .option('--only <queues>', `only these of ${QUEUE_NAMES.join(', ')}; "peers" is all but ours and baseline`, parseList)
  .option('--baseline <directory>', 'also run the build in this checkout, and compare with it', parseBuiltCheckout)
  .option('--rounds <n>', 'trials per median', parsePositiveNumber, 3)
  .option('--scale <factor>', 'multiplies task counts and durations', parsePositiveNumber, 1)
  .option('--soak-seconds <n>', 'the duration of a soak test', parsePositiveNumber, 600)
  .option('--timeout <seconds>', 'the timeout of one trial', parsePositiveNumber, 120)
  .option('--cpu-prof', "write a CPU profile of this package's timed phase; saves no results")
  .option('--statements', "print this package's pg_stat_statements and WAL bytes per task; saves no results")
  .option('--tune', "try the peers' alternative settings; saves no results")
  .option('--list', 'list the cases')
  .option('--no-build', 'use the package as it was last built')
  .parse();
const options = program.opts<Options>();
const suites = await Array.fromAsync(program.processedArgs[0] as string[], async (name) => ({
  name,
  cases: await loadCases(name),
}));

function rejectUnknownValues(flag: string, values: string[] = [], validValues: string[]): void {
  const validSet = new Set(validValues);
  const [unknownValue] = new Set(values).difference(validSet);
  if (unknownValue) program.error(`${flag} contains "${unknownValue}". Expected one of: ${[...validSet].join(', ')}.`);
}
rejectUnknownValues('--only', options.only, [...QUEUE_NAMES, 'peers']);
rejectUnknownValues(
  '--cases',
  options.cases,
  suites.flatMap(({ cases }) => cases.map(({ id }) => id)),
);
if (options.only?.includes('baseline') && !options.baseline) {
  program.error('--only contains "baseline", which requires --baseline <directory>.');
}

const isSelectedCase = ({ id, store }: BenchmarkCase): boolean =>
  (options.cases?.includes(id) ?? true) && (options.store ?? store) === store;

function isSelectedCandidate({ queue }: Candidate): boolean {
  const isPeer = queue !== 'ours' && queue !== 'baseline';
  return !options.only || options.only.includes(queue) || (isPeer && options.only.includes('peers'));
}

if (options.list) {
  printColumns(
    suites.flatMap(({ name, cases }) =>
      cases.filter(isSelectedCase).map(({ id, store, title }) => [name, id, store, title]),
    ),
  );
} else {
  await runSuites();
}

async function runSuites(): Promise<void> {
  const { scale, baseline, tune, cpuProf, statements } = options;
  const run = describeRun(scale);
  const servers = new Servers();
  const measuredResults: CaseResult[] = [];
  const mergedResults: CaseResult[] = [];
  console.log(run.machine);
  for (const { name, cases } of suites) {
    for (const benchmarkCase of cases.filter(isSelectedCase)) {
      const allCandidates = baseline ? addBaselines(benchmarkCase.candidates) : benchmarkCase.candidates;
      const selectedCandidates = allCandidates.filter(isSelectedCandidate);
      const candidates = tune ? expandAlternatives(selectedCandidates) : selectedCandidates;
      if (candidates.length === 0) continue;

      const measured = await runCase(servers, name, benchmarkCase, candidates, { ...options, run });
      if (measured.candidates.some(({ error }) => error)) process.exitCode = 1;
      const merged = tune ? measured : mergeSavedCandidates(name, scale, measured, getNames(allCandidates));
      if (!tune && !cpuProf && !statements) {
        // The baseline can be a different build in each run, so its results are not saved.
        const savedCandidates = merged.candidates.filter(({ queue }) => queue !== 'baseline');
        if (savedCandidates.length > 0) saveCaseResult(name, scale, { ...merged, candidates: savedCandidates }, cases);
      }
      printCase(merged, run);
      measuredResults.push(measured);
      mergedResults.push(merged);
    }
  }
  await servers.stop();
  if (mergedResults.length === 0) program.error('No candidate matches --cases, --store and --only. See --list.');
  if (!tune) printGoals(mergedResults);
  printBaselineComparison(measuredResults);
}
