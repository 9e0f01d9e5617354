import type { AsyncLocalStorage } from 'node:async_hooks';
import type { QueueClock } from '../clock.js';
import type { Notifier } from '../notifier.js';
import type { AdminStore } from './admin.store.js';
import type { MaintenanceStore } from './maintenance.store.js';
import type { StoreOptimizations } from './optimizations.js';
import type { RequestStore } from './request.store.js';
import type { ScheduleStore } from './schedule.store.js';
import type { RunningTask } from './task-transaction.js';
import type { WorkerStore } from './worker.store.js';

/**
 * The contract between the engine and a database: atomic operations and no policy. These rules apply to every method.
 *
 * - Times come from the database's clock.
 * - JSON crosses the contract as one line of text, and is stored and returned unchanged.
 * - An id that the store could not have issued is treated as an unknown id, never as an error.
 * - A write that makes a task ready or due publishes a notification after it commits.
 */
export interface TaskStore {
  /** The name of the enqueue option, and of the `TaskContext` field, that carries a transaction. */
  readonly transactionOptionName: 'manager' | 'session';
  /** Migrates the schema if `migrate` is true, and checks its version. Safe on many instances at once. */
  open(options: { migrate: boolean }): Promise<StoreInfo>;
  /** Closes the connections that the store opened, and none of the app's. */
  close(): Promise<void>;

  readonly requests: RequestStore;
  readonly worker: WorkerStore;
  readonly maintenance: MaintenanceStore;
  readonly schedules: ScheduleStore;
  readonly admin: AdminStore;
  readonly notifier: Pick<Notifier, 'publish'>;
  readonly optimizations?: StoreOptimizations;
}

export interface StoreInfo {
  /** A random id that is created with the schema. It distinguishes this database's task ids from another's. */
  installation: string;
  /** Set if the server cannot run transactions, to a message that says how to enable them. */
  transactionsUnavailable?: string;
}

export interface StoreSettings {
  /** The PostgreSQL schema, or the prefix of the MongoDB collections. */
  schema: string;
  notify: boolean;
  /** A worker's operation must time out within about this time, so that a dead socket cannot stall the worker. */
  leaseMs: number;
  maxConnections?: number;
  clock: QueueClock;
  /** Holds the attempt in whose async context the calling code runs. */
  attemptStorage: AsyncLocalStorage<RunningTask | undefined>;
}

export type StoreFactory = (settings: StoreSettings) => TaskStore;
