import type { CountKind } from '../core/store/admin.store.js';

/** The number of tasks of each kind. `ready`, `scheduled` and `blocked` together are the PENDING tasks. */
export type Counts = Record<CountKind, number>;

/** The rates and durations cover the attempts that ended in the last `windowMs`. They are null if there was none. */
export interface TaskStats {
  counts: Counts;
  /** The kinds whose count is estimated from a sample. */
  estimated: CountKind[];
  /** How long the oldest ready task has been due. */
  oldestDueMs: number | null;
  completedPerMinute: number;
  failedPerMinute: number;
  /** The fraction of attempts that failed, from 0 to 1. */
  failureRate: number | null;
  meanRunMs: number | null;
  maxRunMs: number | null;
  meanWaitMs: number | null;
}

export interface TypeState {
  type: string;
  paused: boolean;
}

export interface TypeStats extends TypeState, TaskStats {
  /** The number of live workers that handle the type. */
  workers: number;
}

export interface QueueStats {
  windowMs: number;
  /** The number of live workers. */
  workers: number;
  total: TaskStats;
  /** Every type that has a task, a live handler, recent activity or a pause, sorted by name. */
  types: TypeStats[];
}

export interface SeriesQuery {
  /** From `'1m'` to `'24h'`. Default `'15m'`. A long window reads more rows, so poll it at most once in `stepMs`. */
  window?: number | string;
  type?: string;
}

export interface Series {
  /** The interval between points: a multiple of 10 seconds that gives at most 120 points. */
  stepMs: number;
  /** Oldest first, with no gaps. The last step is incomplete. */
  points: SeriesPoint[];
}

export interface SeriesPoint {
  /** The start of the step. */
  at: Date;
  /** `completed` and `failed` count the attempts that ended in the step. */
  completed: number;
  failed: number;
  /** The number of tasks that were due or running at the end of the step. Past values are approximate. */
  backlog: number;
}

export interface WorkerInfo {
  id: string;
  startedAt: Date;
  /** The time since the worker's last heartbeat. */
  silentMs: number;
  /** False if the worker's lease has expired, in which case its tasks are about to be rescued. */
  alive: boolean;
  concurrency: number;
  running: number;
  types: string[];
}
