import type { Task, TaskRef, TaskStatus } from '../task.js';
import type { WorkerClaim } from './claim.js';

/** A caller's transaction, as `resolveTransaction` returned it. It is opaque outside the store. */
export type Transaction = object;

/** A validated task that is ready to insert. */
export interface NewTask {
  type: string;
  payload: string;
  runAt?: Date;
  /** Counted from the database's clock. */
  delayMs?: number;
  priority?: number;
  retries?: number;
  ref?: TaskRef;
  group?: string;
  /** `TaskMetadata` as JSON. It is returned with each claim. */
  context?: string;
  /** The `uniqueKey` or debounce key. `decideInsert` says what happens if a task of the same type has it. */
  key?: string;
  /** The task retains its key for this long after it has finished, even if it is pruned meanwhile. */
  uniqueForMs?: number;
  /** Present if `key` is a debounce key. `delayMs` is then the debounce's `wait`. */
  debounce?: { maxWaitMs?: number };
  /** The distinct ids of the tasks that must finish first. */
  after?: string[];
  runOnDependencyFailure?: boolean;
}

export interface Enqueued {
  id: string;
  /** False if a `uniqueKey` or `debounce` matched an existing task. `id` is then that task's id. */
  created: boolean;
}

export type TaskSelector = { ids: string[] } | { type: string; key: string } | { ref: TaskRef };

export interface CancelResult {
  cancelledIds: string[];
  /** The claims of the cancelled tasks that were PROCESSING. */
  fencedClaims: WorkerClaim[];
}

/** The operations behind `TaskRequestService`. */
export interface RequestStore {
  /**
   * Returns the first active transaction among `explicit` (the caller's manager or session), `ambient`, one that the
   * store detects itself, and the running task's. Throws `InvalidInputError` for a value of another store's kind.
   */
  resolveTransaction(explicit: unknown, ambient: unknown): Transaction | undefined;

  /** Calls `callback` if and when `transaction` commits. */
  afterCommit(transaction: Transaction, callback: () => void): void;

  /**
   * Inserts all of the tasks or none, and returns the results in input order. The tasks are claimed in list order, and
   * after those whose insert committed before this one began. A duplicate key keeps its owner from being claimed until
   * `transaction` ends. Neither a duplicate key nor an `UnknownDependencyError` aborts `transaction`.
   */
  insert(tasks: NewTask[], transaction?: Transaction): Promise<Enqueued[]>;

  /**
   * Inserts the tasks of unrelated callers outside any transaction, and does not wait long for a locked key. An
   * undefined result means that the task was not stored, and the caller then passes it to `insert`. Rejects only if it
   * is unknown which tasks were stored.
   */
  insertCoalesced(tasks: NewTask[]): Promise<Array<Enqueued | undefined>>;

  /** Returns the matching tasks, oldest first. A task that finishes during the call is not missed. */
  find(selector: { ids: string[] } | { ref: TaskRef }, transaction?: Transaction): Promise<Task[]>;

  /** Returns those of `ids` that are PENDING or PROCESSING. */
  filterUnfinishedIds(ids: string[]): Promise<string[]>;

  /** Returns the tasks that task `id` was enqueued `after`. */
  listDependencies(id: string): Promise<Task[]>;

  /**
   * Moves the unfinished matches that are not in `exceptIds` to CANCELLED. A PROCESSING task is fenced first, and is
   * left alone if its business transaction has committed.
   */
  cancel(selector: TaskSelector, exceptIds: readonly string[], transaction?: Transaction): Promise<CancelResult>;

  /** Sets `runAt` if the task is PENDING. Returns the task's status, or undefined if it does not exist. */
  reschedule(id: string, runAt: Date, transaction?: Transaction): Promise<TaskStatus | undefined>;
}
