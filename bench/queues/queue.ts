import type { Database, Store } from '../harness/database.ts';

export const TASK_TYPE = 'work';
export const POOL_SIZE = 10;
export const RETRY_DELAY_MS = 1000;

export type Settings = Record<string, string | number | boolean>;

export interface Payload {
  /** The index of the task in its trial. */
  n: number;
  text: string;
  /** The timestamp from which the latency scenarios measure. */
  at?: number;
}

export interface NewTask {
  type: string;
  payload: Payload;
  runAt?: Date;
  group?: string;
  uniqueKey?: string;
}

/** Writes a booking for each payload, in one statement, in a transaction. */
export type WriteBookings = (payloads: Payload[]) => Promise<unknown>;

export interface TaskHandlers {
  run(payload: Payload, write: WriteBookings): Promise<void> | void;
  /** Called instead of `run` by queues that can run a batch in one transaction. */
  batch?: { size: number; run(payloads: Payload[], write: WriteBookings): Promise<void> };
}

export interface QueueOptions<S = Settings> {
  store: Store;
  url: string;
  redisUrl?: string;
  database: Database;
  settings: S;
  types: string[];
  /** If set, the adapter starts a worker for `types`. */
  work?: TaskHandlers;
  /** Tasks of a group run one at a time, in order. */
  ordered?: boolean;
  /** Tasks have unique keys. */
  keyed?: boolean;
  /** Set if handlers throw. A failed task is either not retried (`final`) or retried once (`retried`). */
  failures?: 'final' | 'retried';
  retentionSeconds?: number;
}

export interface Queue {
  enqueue(task: NewTask): Promise<unknown>;
  enqueueMany(tasks: NewTask[]): Promise<unknown>;
  /** Begins a transaction as the queue's users would, enqueues in it and commits. */
  enqueueInTransaction?(task: NewTask): Promise<unknown>;
  /** Counts the waiting and running tasks in the store, up to `limit`. */
  countUnfinished(limit?: number): Promise<number>;
  /** Counts the finished tasks in the store, if the queue retains them. */
  countFinished?(): Promise<number>;
  /** The retry delay of a queue that cannot be configured to use `RETRY_DELAY_MS`. */
  retryDelayMs?: number;
  close(): Promise<void>;
}

export interface Adapter {
  open(options: QueueOptions): Promise<Queue>;
}
