import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, totalmem, type } from 'node:os';
import { join } from 'node:path';
import type { QueueName } from '../queues/catalog.ts';
import type { Settings } from '../queues/queue.ts';
import type { Metric } from './benchmark-case.ts';
import type { Store } from './database.ts';
import type { Measurements } from './statistics.ts';

const BENCH_DIRECTORY = join(import.meta.dirname, '..');
export const RESULTS_DIRECTORY = join(BENCH_DIRECTORY, 'results');
mkdirSync(RESULTS_DIRECTORY, { recursive: true });

export interface CandidateResult {
  name: string;
  queue: QueueName;
  settings?: Settings;
  params?: unknown;
  rounds: Measurements[];
  error?: string;
  /** Identical for candidates that were measured in the same run. */
  run: RunInfo;
  servers: string[];
}

export interface CaseResult {
  id: string;
  store: Store;
  title: string;
  metrics: Metric[];
  candidates: CandidateResult[];
}

export interface RunInfo {
  startedAt: string;
  commit: string;
  scale: number;
  machine: string;
  peers: Record<string, string>;
}

export function describeRun(scale: number): RunInfo {
  const memoryScenario = `${Math.round(Math.min(totalmem(), process.constrainedMemory() || Infinity) / 2 ** 30)} GB`;
  const { dependencies } = JSON.parse(readFileSync(join(BENCH_DIRECTORY, 'package.json'), 'utf8'));
  const isGitCheckout = existsSync(join(BENCH_DIRECTORY, '../.git'));
  return {
    startedAt: new Date().toISOString(),
    commit: isGitCheckout ? execFileSync('git', ['describe', '--always', '--dirty'], { encoding: 'utf8' }).trim() : '',
    scale,
    machine: `${availableParallelism()} cores (${cpus()[0]?.model}), ${memoryScenario}, ${type()}, Node ${process.versions.node}`,
    peers: dependencies,
  };
}

/** Each scale has its own file, so that a scaled-down run never overwrites the results of a full run. */
const getResultsPath = (suite: string, scale: number): string =>
  join(RESULTS_DIRECTORY, scale === 1 ? `${suite}.json` : `${suite}.scale-${scale}.json`);

export function readResults(suite: string, scale = 1): CaseResult[] {
  const path = getResultsPath(suite, scale);
  return existsSync(path) ? JSON.parse(readFileSync(path, 'utf8')) : [];
}

/** Adds the saved results of the candidates in `names` that this run did not measure, in the order of `names`. */
export function mergeSavedCandidates(
  suite: string,
  scale: number,
  benchmarkCase: CaseResult,
  names: string[],
): CaseResult {
  const saved = readResults(suite, scale).find((other) => isSameCase(other, benchmarkCase));
  const candidates = [...benchmarkCase.candidates, ...(saved?.candidates ?? [])];
  return {
    ...benchmarkCase,
    candidates: names.flatMap((name) => candidates.find((candidate) => candidate.name === name) ?? []),
  };
}

/** Replaces the saved result of one case and keeps the others, in the order of `caseKeys`. */
export function saveCaseResult(suite: string, scale: number, benchmarkCase: CaseResult, caseKeys: CaseKey[]): void {
  const caseResults = [benchmarkCase, ...readResults(suite, scale)];
  const cases = caseKeys.flatMap((key) => caseResults.find((other) => isSameCase(other, key)) ?? []);
  writeFileSync(getResultsPath(suite, scale), `${JSON.stringify(cases, null, 2)}\n`);
}

type CaseKey = Pick<CaseResult, 'id' | 'store'>;
const isSameCase = (a: CaseKey, b: CaseKey): boolean => a.id === b.id && a.store === b.store;
