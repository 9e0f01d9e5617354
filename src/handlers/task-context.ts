import type { ClientSession, EntityManager } from '../core/driver-types.js';
import type { Duration } from '../core/validation/duration.js';
import type { Task, TaskRef } from '../core/task.js';

/** Describes the task that an attempt runs. */
export interface TaskInfo {
  readonly id: string;
  readonly type: string;
  /** Starts at 1, and increases with each retry. Snoozes, interruptions and crashes do not increase it. */
  readonly attempt: number;
  readonly maxAttempts: number;
  /** When the task was due. For a recurring task, this is the occurrence. */
  readonly runAt: Date;
  readonly ref: TaskRef | null;
  readonly group: string | null;
  /** A deduplication key for other systems. It is the same in every attempt, and unique across databases. */
  readonly idempotencyKey: string;
  /** The value that the module's `context` option captured at enqueue. */
  readonly context: unknown;
  /** Returns the tasks that this one was enqueued `after`, with their results. */
  dependencies(): Promise<Task[]>;
}

/** The transaction and the controls of a running attempt. */
export interface AttemptContext {
  readonly type: string;
  /** Aborts on timeout, cancellation or shutdown, and when this worker's claim is revoked. */
  readonly signal: AbortSignal;
  /** The task's transaction on PostgreSQL. Injected repositories use it too. */
  readonly manager: EntityManager;
  /** The task's transaction on MongoDB. Pass it to each operation. */
  readonly session: ClientSession;
  /** `throw task.snooze('5m')` rolls back and runs the task again after that delay, without using a retry. */
  snooze(duration: Duration): Error;
  /** Runs `work` outside the transaction, so its writes survive a rollback. On MongoDB, omit the session in `work`. */
  outsideTransaction<T>(work: (manager: EntityManager) => Promise<T>): Promise<T>;
  /** Runs `callback` outside the transaction after it commits. A crash right after the commit skips the callback. */
  afterCommit(callback: () => unknown): void;
}

/** A handler's second argument. */
export interface TaskContext extends TaskInfo, AttemptContext {
  /** Saves a JSON value outside the transaction, at most twice per second. The last value is always saved. */
  progress(value: unknown): void;
  /** The last value passed to `progress` in this or an earlier attempt, or null. */
  readonly lastProgress: unknown;
}

/** A batch handler's second argument. */
export interface BatchContext extends AttemptContext {
  /** The tasks of the batch, in the order of the payloads. */
  readonly tasks: readonly TaskInfo[];
}
