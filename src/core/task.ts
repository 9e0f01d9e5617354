/** The state of a task. A task is finished when it is COMPLETED, ERROR or CANCELLED. */
export const TaskStatus = {
  PENDING: 'PENDING',
  PROCESSING: 'PROCESSING',
  COMPLETED: 'COMPLETED',
  ERROR: 'ERROR',
  CANCELLED: 'CANCELLED',
} as const;
export type TaskStatus = (typeof TaskStatus)[keyof typeof TaskStatus];
export type FinishedStatus = Exclude<TaskStatus, 'PENDING' | 'PROCESSING'>;

export function isFinished(status: TaskStatus): status is FinishedStatus {
  return status !== 'PENDING' && status !== 'PROCESSING';
}

/**
 * Augment this interface to type payloads and results, for the caller and for the handler:
 * `interface TaskTypes { sendMail: { payload: SendMailDto; result: string } }`.
 */
// oxlint-disable-next-line typescript/no-empty-interface, typescript/no-empty-object-type
export interface TaskTypes {}

/** A task type: a string, or a member of a string enum. Once `TaskTypes` has entries, only its keys compile. */
export type TaskType = [keyof TaskTypes] extends [never] ? string : Extract<keyof TaskTypes, string>;

type DeclaredType<T extends string> = `${T}` extends keyof TaskTypes ? TaskTypes[`${T}`] : unknown;
/** The payload that `TaskTypes` declares for type `T`, or `unknown`. */
export type TaskPayload<T extends string> = DeclaredType<T> extends { payload: infer P } ? P : unknown;
/** The result that `TaskTypes` declares for type `T`, or `unknown`. */
export type TaskResult<T extends string> = DeclaredType<T> extends { result: infer R } ? R : unknown;

/** Identifies the app's row that a task refers to. `findByRef` and `cancel` select tasks by it. */
export interface TaskRef {
  table: string;
  id: string;
}

/** A stored task, as it was when it was read. */
export interface Task<T extends string = string> {
  id: string;
  type: T;
  status: TaskStatus;
  payload: TaskPayload<T>;
  priority: number;
  ref: TaskRef | null;
  group: string | null;
  /** The `uniqueKey` or debounce key. */
  key: string | null;
  runAt: Date;
  createdAt: Date;
  /** When the current or last attempt was claimed. */
  startedAt: Date | null;
  finishedAt: Date | null;
  /** The number of retries used since the task was enqueued, or since an admin last retried it. */
  retryCount: number;
  /** The message of the last failure. It is cleared when the task completes. */
  errorMessage: string | null;
  result: TaskResult<T> | null;
  progress: unknown;
}

/**
 * How an attempt ended. `interrupted` means a shutdown, a dropped connection or a conflict. `crashed` means that the
 * worker's lease expired.
 */
export type AttemptOutcome = 'completed' | 'failed' | 'snoozed' | 'interrupted' | 'crashed' | 'cancelled';

/** One entry of a task's history. */
export interface TaskAttempt {
  worker: string;
  startedAt: Date;
  finishedAt: Date;
  outcome: AttemptOutcome;
  error: string | null;
  stack: string | null;
}
