import type { CountKind, Rejection, TaskSummary } from '../core/store/admin.store.js';
import type { Enqueued } from '../core/store/request.store.js';
import type { Task, TaskAttempt, TaskStatus } from '../core/task.js';
import type { QueueStats, Series, SeriesQuery, TypeState, WorkerInfo } from '../stats/stats.types.js';

export type * from '../stats/stats.types.js';
export type { CountKind, TaskSummary };

/** The JSON form of a result of `TaskAdminService`, in which dates are ISO 8601 strings. */
export type Json<T> = T extends Date ? string : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

/**
 * Every route, relative to the module's `path`. `request` is the query string of a GET, or the JSON body of a POST. A
 * success has status 200 (201 for `POST /`), and the app's interceptors cannot change its `response`. Task types and
 * schedule names are sent in the body, because they can contain any character.
 */
export interface AdminRoutes {
  'GET /info': Route<void, AdminInfo>;

  'GET /': Route<TaskQuery, TaskPage>;
  'GET /:id': Route<void, TaskDetail>;
  'POST /': Route<EnqueueRequest, Enqueued>;

  /** Applies to a task in ERROR or CANCELLED. This route and the next two respond with the updated task. */
  'POST /:id/retry': Route<void, TaskDetail>;
  /** Applies to a PENDING or PROCESSING task. */
  'POST /:id/cancel': Route<void, TaskDetail>;
  /** Makes a PENDING task due now. Pauses, limits and dependencies still apply. */
  'POST /:id/run': Route<void, TaskDetail>;
  /** Applies to a finished task. */
  'DELETE /:id': Route<void, { id: string }>;

  /**
   * The bulk actions require a non-empty filter, and respond when all matches are processed. They ignore tasks in a
   * status that the action does not apply to. A retry includes CANCELLED tasks only if `status` or `ids` selects them.
   */
  'POST /retry': Route<TaskFilter, BulkResult>;
  'POST /cancel': Route<TaskFilter, BulkResult>;
  'POST /run': Route<TaskFilter, BulkResult>;
  'POST /delete': Route<TaskFilter, BulkResult>;

  'GET /stats': Route<void, QueueStats>;
  'GET /series': Route<SeriesQuery, Series>;
  'GET /failures': Route<FailureQuery, FailureGroups>;
  'GET /workers': Route<void, { workers: WorkerInfo[] }>;

  'POST /types/pause': Route<{ type: string }, TypeState>;
  'POST /types/resume': Route<{ type: string }, TypeState>;

  'GET /schedules': Route<PageQuery, SchedulePage>;
  'POST /schedules/pause': Route<{ name: string }, ScheduleInfo>;
  'POST /schedules/resume': Route<{ name: string }, ScheduleInfo>;
  /** Enqueues an extra task and keeps the next occurrence. Responds with 409 while the last task is unfinished. */
  'POST /schedules/run': Route<{ name: string }, Enqueued>;
}

interface Route<Request, Response> {
  request: Request;
  response: Json<Response>;
}

/** The body of an error response from the queue. The app defines the body of a rejection by its own guards. */
export interface AdminErrorBody {
  statusCode: number;
  /**
   * `INVALID_INPUT` (400), `READ_ONLY` or `CROSS_SITE` (403), `TASK_NOT_FOUND` or `SCHEDULE_NOT_FOUND` (404), or
   * `WRONG_STATE` (409).
   */
  code: string;
  /** A human-readable description. */
  message: string;
  /** The invalid field, if `code` is `INVALID_INPUT`. */
  field?: string;
}

export interface AdminInfo {
  /** If true, every write is rejected. */
  readOnly: boolean;
  store: 'postgres' | 'mongodb';
  /** The current time by the database's clock. */
  now: Date;
}

/** A task must match all conditions. An empty value is ignored in a query string, and rejected by a bulk action. */
export interface TaskFilter {
  /** At most 1,000 ids, as an array or a comma-separated string. */
  ids?: string[] | string;
  /** Case-insensitive statuses, as an array or a comma-separated string. */
  status?: TaskStatus[] | TaskStatus | (string & {});
  type?: string;
  /** The id of the business row. `refTable` restricts it to one table, and requires `refId`. */
  refId?: string;
  refTable?: string;
  group?: string;
  /**
   * Bounds on `finishedAt`, or on `createdAt` if unfinished. `from` is inclusive and `to` is exclusive. A string needs
   * a UTC offset.
   */
  from?: Date | string;
  to?: Date | string;
  /** A case-insensitive substring of the last error message. */
  error?: string;
  /** The `fingerprint` of a failure group. */
  fingerprint?: string;
}

export interface PageQuery {
  /** From 1 to 1,000. Default 50. */
  limit?: number;
  /** The `cursor` of the previous page. */
  cursor?: string;
}

export type TaskQuery = TaskFilter & PageQuery;

/** Lists PROCESSING, PENDING and then finished tasks. A search by error or time lists the finished tasks first. */
export interface TaskPage {
  tasks: TaskSummary[];
  /** Null on the last page. A request scans a bounded number of tasks, so a short or empty page can have a cursor. */
  cursor: string | null;
}

export interface TaskDetail extends Task {
  /** The last 50 attempts that have ended, oldest first. `worker` and `startedAt` describe a running attempt. */
  attempts: TaskAttempt[];
  /** The `retries` enqueue option, or null if the handler's option applies. */
  retries: number | null;
  /** The id of the worker of the current or last attempt. */
  worker: string | null;
  /** At most 100 of the `dependencyCount` tasks that it was enqueued `after`. */
  dependencies: TaskSummary[];
  dependencyCount: number;
  /** Null unless the task is PENDING. */
  waiting: Waiting | null;
}

export type WaitingReason =
  | 'paused'
  | 'no-worker'
  | 'dependency'
  /** The task is a debounced successor whose predecessor is running. */
  | 'debounce'
  | 'scheduled'
  | 'backoff'
  | 'ordered'
  | 'concurrency'
  | 'rate-limit'
  | 'queued';

export interface Waiting {
  reason: WaitingReason;
  /** A human-readable description that contains no time or task id. */
  message: string;
  /** When the wait ends, if `reason` is `scheduled`, `backoff` or `rate-limit`. */
  until?: Date;
  /** The id of the blocking task, if `reason` is `dependency`, `debounce` or `ordered`. */
  taskId?: string;
}

/** The arguments of `TaskRequestService.enqueue` that can be serialized as JSON. */
export interface EnqueueRequest {
  type: string;
  payload?: unknown;
  runAt?: string | { local: string; timeZone: string };
  delay?: number | string;
  priority?: number;
  retries?: number;
  ref?: { table: string; id: string | number };
  group?: string;
  uniqueKey?: string;
  uniqueFor?: number | string;
  debounce?: { key: string; wait: number | string; maxWait?: number | string };
  after?: string[];
  onDependencyFailure?: 'cancel' | 'run';
}

export interface BulkResult {
  /** The number of tasks that were changed. */
  count: number;
  /** The number of matching tasks that were rejected. `refusals` describes the first 20. */
  skipped: number;
  refusals: Array<Rejection & { message: string }>;
}

export type FailureQuery = Pick<TaskFilter, 'type' | 'from' | 'to'>;

export interface FailureGroups {
  /** At most 200 groups, largest first. */
  groups: FailureGroup[];
  /** The number of tasks in ERROR that were grouped. */
  examined: number;
  /** If true, more failures exist and each `count` is a lower bound. A group's `filter` still matches all its tasks. */
  truncated: boolean;
}

/** Tasks in ERROR of one type whose errors differ only in numbers, ids and addresses. */
export interface FailureGroup {
  type: string;
  fingerprint: string;
  /** The error message, with `…` in place of each variable token. */
  pattern: string;
  /** The id of the group's newest task. `message` is that task's full error message. */
  taskId: string;
  message: string;
  count: number;
  firstAt: Date;
  lastAt: Date;
  /** Selects exactly this group, in `GET /` and in the bulk actions. */
  filter: { status: 'ERROR'; type: string; fingerprint: string; from?: string; to?: string };
}

export interface ScheduleInfo {
  /** The name of a schedule that a handler declares is `@` and the task type. */
  name: string;
  type: string;
  cron: string;
  timeZone: string;
  missed: 'once' | 'skip';
  paused: boolean;
  /** Whether a handler's options or a call of `schedule()` created the schedule. */
  source: 'handler' | 'runtime';
  /** Whether a live worker declares the schedule or, if `source` is `runtime`, handles its type. */
  active: boolean;
  nextAt: Date;
  lastAt: Date | null;
  lastTaskId: string | null;
  /** Null if the schedule has never run, or if its last task was deleted. */
  lastStatus: TaskStatus | null;
}

export interface SchedulePage {
  /** Sorted by name. */
  schedules: ScheduleInfo[];
  cursor: string | null;
}
