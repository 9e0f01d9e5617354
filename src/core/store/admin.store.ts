import { InvalidInputError } from '../errors.js';
import type { FinishedStatus, Task, TaskAttempt } from '../task.js';
import type { Activity } from './maintenance.store.js';
import type { ScheduleRecord } from './schedule.store.js';
import type { LimitUsage } from './worker.store.js';

/** A task without its JSON values, which can be megabytes. */
export type TaskSummary = Omit<Task, 'payload' | 'result' | 'progress'>;

export interface ScanRequest {
  statusPartition: 'PENDING' | 'PROCESSING' | FinishedStatus[];
  type?: string;
  /** If `table` is absent, `id` matches in any table. */
  ref?: { table?: string; id: string };
  group?: string;
  /** Bounds on `finishedAt`: `from` is inclusive and `to` is exclusive. Ignored for unfinished tasks. */
  from?: Date;
  to?: Date;
  /** The `position` of the last task of an earlier scan with the same conditions. It is untrusted user input. */
  after?: string;
  limit: number;
}

export interface ScannedTask {
  task: TaskSummary;
  position: string;
}

export interface TaskInspection {
  task: Task;
  /** The attempts that have ended, oldest first, including the one that completed the task. */
  attempts: TaskAttempt[];
  /** The `retries` enqueue option, or null if it was not set. */
  retries: number | null;
  worker: string | null;
  /** Whether the task waits for a dependency or, as a debounced successor, for `predecessorId`. */
  blocked: boolean;
  predecessorId: string | null;
  /** At most `dependencyLimit` dependencies that still exist. If any is unfinished, at least one such is included. */
  dependencies: TaskSummary[];
  dependencyCount: number;
  now: Date;
}

/**
 * An unfinished task is `ready` (due and unclaimed), `scheduled` (not due), `blocked` or `processing`. A scheduled task
 * counts as `ready` once it is due, even before it is promoted, because no worker may be running.
 */
export const COUNT_KINDS = ['ready', 'scheduled', 'blocked', 'processing', 'completed', 'error', 'cancelled'] as const;
export type CountKind = (typeof COUNT_KINDS)[number];

export interface TypeCount {
  type: string;
  kind: CountKind;
  /** At least 1. */
  count: number;
  estimated: boolean;
  /** For `ready`, the earliest `runAt`. If the count is estimated, this is the earliest in the sample. */
  oldest?: Date;
}

/** A step is an interval of `stepMs`, aligned to the epoch and identified by its start in epoch milliseconds. */
export interface TimelineRequest {
  /** The start of a step. */
  since: number;
  stepMs: number;
  type?: string;
}

export interface Timeline {
  /**
   * The activity records from `since` on that have attempts, summed by two steps. `at` is the step of the record's
   * time. `dueAt` is the step of that time plus `ACTIVITY_STEP_MS / 2` minus `(waitMs + runMs) / (completed + failed)`.
   * A `dueAt` before `since` is returned as `since - stepMs`.
   */
  ended: Array<{ at: number; dueAt: number; completed: number; failed: number }>;
  /** The ready and processing tasks, counted by the step of `runAt` with the same lower bound. May be estimated. */
  unfinished: Array<{ dueAt: number; count: number }>;
}

/**
 * Why an operation did not change task `id`. `other` is the id of the task that owns its key (`key`), of its failed
 * dependency (`dependency`) or of its unfinished dependent (`awaited`). The admin API returns these fields.
 */
export interface Rejection {
  id: string;
  reason: 'key' | 'dependency' | 'awaited';
  other: string;
}

/** An id in neither list is unknown, or in a status that the operation does not apply to. */
export interface Changes {
  changed: string[];
  rejected: Rejection[];
}

/** The state that decides whether a task in ERROR or CANCELLED may be retried. */
export interface RetryCandidate extends Pick<Task, 'id' | 'type' | 'key'> {
  /** Another task that owns `key`, because it is unfinished or within its `uniqueFor`. */
  keyOwnerId?: string;
  hasDependencies: boolean;
  /** One of the task's dependencies that is ERROR or CANCELLED. */
  failedParent?: Pick<Task, 'id' | 'status'>;
  runOnDependencyFailure: boolean;
}

export interface DiagnosticResult {
  /** A short, stable name such as `notifications`. */
  check: string;
  ok: boolean;
  /** The result of the check and, if `ok` is false, the fix. */
  message: string;
}

/**
 * The operations behind `TaskAdminService` and the statistics. Reads must stay fast with millions of tasks. A write
 * receives at most 1,000 distinct ids, is atomic for each task, and never joins a transaction.
 */
export interface AdminStore {
  /**
   * Returns the next `limit` tasks of `statusPartition`, or fewer at its end. Finished tasks are sorted by
   * `finishedAt`, newest first. Others may use any stable order in which a scan terminates while tasks are added, such
   * as descending id. The caller filters the result again, so a store should ignore a condition that has no index,
   * which bounds the work. Throws `createInvalidCursorError()` if it cannot parse `after`.
   */
  scan(request: ScanRequest): Promise<ScannedTask[]>;

  /** Returns the newest `perType` tasks in ERROR of each type, in any order. */
  listNewestErrors(request: Pick<ScanRequest, 'from' | 'to'> & { perType: number }): Promise<TaskSummary[]>;

  /** Returns those of the tasks that exist, in any order. */
  getSummaries(ids: string[]): Promise<TaskSummary[]>;

  inspect(id: string, dependencyLimit: number): Promise<TaskInspection | undefined>;

  /**
   * Returns the usage of a type's limits, or of one group's, as `queryCandidates` would, but without writing. `first`
   * is the id of the group's oldest unfinished task. Tasks without a group are in the group `''`.
   */
  getLimitUsage(type: string, group?: string): Promise<LimitUsage & { first?: string }>;

  /** Returns an entry for every type and kind that has at least one task. Large counts may be estimated. */
  countTasks(): Promise<TypeCount[]>;

  /** Returns the activity of the last `windowMs`, summed by type. */
  sumActivity(windowMs: number): Promise<Activity[]>;

  getTimeline(request: TimelineRequest): Promise<Timeline>;

  /** Returns those of `ids` that are ERROR or CANCELLED, newest first. */
  listRetryCandidates(ids: string[]): Promise<RetryCandidate[]>;

  /**
   * Makes each task PENDING, and blocked if it has dependencies, unless it is no longer ERROR or CANCELLED or another
   * task owns its key. Returns the ids that it changed. A task keeps its id, attempts, claim number, progress and last
   * error. Its counters are reset, and its dependencies on deleted tasks are dropped. `runAt` becomes the current time,
   * unless it is earlier and `keepRunAt` is true.
   */
  requeue(tasks: Array<{ id: string; keepRunAt: boolean }>): Promise<string[]>;

  /** Sets `runAt` to now for the PENDING tasks that are not due, and returns their ids. Blocked tasks stay blocked. */
  runNow(ids: string[]): Promise<string[]>;

  /** Deletes finished tasks, but not their fences or retained keys. Rejects a task with an unfinished dependent. */
  remove(ids: string[]): Promise<Changes>;

  /** Returns whether the state changed. `type` need not have a task or a handler. */
  setTypePaused(type: string, paused: boolean): Promise<boolean>;

  listPausedTypes(): Promise<string[]>;

  /** Returns the schedule called `name`, or those whose name sorts after `after`, ordered by name. */
  listSchedules(request: { name?: string; after?: string; limit: number }): Promise<ScheduleRecord[]>;

  /** Returns whether the state changed. Keeps `nextAt`, so that `missed` applies to occurrences during the pause. */
  setSchedulePaused(name: string, paused: boolean): Promise<boolean>;

  /** Runs the checks that are specific to this database, such as notification delivery. May take a few seconds. */
  diagnose(): Promise<DiagnosticResult[]>;
}

export function createInvalidCursorError(): InvalidInputError {
  return new InvalidInputError(
    'cursor',
    'is invalid. Pass the cursor of the previous page unchanged, with the same filter.',
  );
}
