import type { Candidate } from './candidate.ts';
import type { Store } from './database.ts';
import type { Measurements } from './statistics.ts';
import type { Trial } from './trial.ts';

/**
 * A target for the candidate named `candidateName` (default "ours"): an absolute limit, or a minimum ratio to the best
 * of the candidates in `relativeTo`.
 */
export type Goal = { candidateName?: string } & (
  { minRatio: number; relativeTo: string[] } | { atMost: number } | { atLeast: number }
);

export interface Metric {
  key: string;
  /** Required if the case has several metrics. */
  label?: string;
  unit: string;
  better: 'higher' | 'lower';
  goals?: Goal[];
}

/** Applied to the empty database before the trial connects to it. */
export interface Conditions {
  /** Connects through a proxy that delays each direction by at least this duration. */
  proxyDelayMs?: number;
  /** PostgreSQL settings for this database. */
  postgres?: Record<string, string | number>;
}

export interface BenchmarkCase<P = unknown> {
  id: string;
  title: string;
  store: Store;
  metrics: Metric[];
  candidates: Candidate<P>[];
  conditions?: Conditions;
  /** Limits the rounds of a case that takes minutes. */
  maxRounds?: number;
  /** Returns the seconds that are added to `--timeout` for each trial. */
  getExtraTimeoutSeconds?(options: { soakSeconds: number }): number;
  /** Runs in a new process on an empty database. Throws if a task was lost or repeated. */
  measure(trial: Trial<P>): Promise<Measurements>;
  /** Runs in each process that `trial.fork` starts. Returns the function to run when the parent process requests it. */
  prepareSubprocess?(trial: Trial<P>, role: string): Promise<() => Promise<Measurements>>;
}

/** The exports of each file in suites/. The file name is the suite name. */
export interface Suite {
  cases: BenchmarkCase[];
}

export const createRateMetric = (...goals: Goal[]): Metric => ({
  key: 'rate',
  unit: 'tasks/s',
  better: 'higher',
  goals,
});
