import type { ClientSession, EntityManager } from '../core/driver-types.js';
import { type Duration, durationOf } from '../core/validation/duration.js';
import type { Instant } from '../core/validation/instant.js';
import {
  parseUnknown,
  objectOf,
  createInvalidInputError,
  orFalse,
  type Parser,
  parseId,
  parseKey,
  parseName,
  parseTrimmedName,
  parseType,
} from '../core/validation/parsers.js';
import { SCHEDULE_FIELDS, type ScheduleOptions } from '../core/validation/schedule.js';
import type { TaskSelector } from '../core/store/request.store.js';
import { DECLARED_PREFIX } from '../core/store/schedule.store.js';
import type { TaskPayload, TaskRef, TaskType } from '../core/task.js';

/** Without these options, a call joins the ambient transaction or else the running task's, if there is one. */
export interface TransactionOptions {
  /** The manager of the caller's transaction, on PostgreSQL. */
  manager?: EntityManager;
  /** The session of the caller's transaction, on MongoDB. */
  session?: ClientSession;
}

/** Identifies one of the app's rows. `id` is stored as a string. */
export interface RefInput {
  table: string;
  id: string | number | bigint;
}

export interface TaskOptions {
  /** The earliest time at which the task may start, by the database's clock. */
  runAt?: Instant;
  /** How long after the enqueue the task becomes due. It cannot be combined with `runAt`. */
  delay?: Duration;
  /** Due tasks with a higher priority start first. Default 0. */
  priority?: number;
  /** The app's row that the task refers to, for `findByRef` and `cancel`. */
  ref?: RefInput;
  /** Overrides the handler's `retries` option for this task. */
  retries?: number;
  /** While an unfinished task of this type has the key, its id is returned and nothing is created. */
  uniqueKey?: string | number;
  /** Keeps deduplicating by `uniqueKey` for this long after the task has finished. */
  uniqueFor?: Duration;
  /** Runs one task with the last payload, `wait` after the last enqueue of `key` or `maxWait` after the first. */
  debounce?: { key: string | number; wait: Duration; maxWait?: Duration };
  /** The tenant or entity that `ordered` and limits with `scope: 'group'` apply to. */
  group?: string | number;
  /** The ids of the tasks that must finish before this one starts. */
  after?: string | string[];
  /** If a task in `after` ends as ERROR or CANCELLED, `'cancel'` (default) cancels this task and `'run'` runs it. */
  onDependencyFailure?: 'cancel' | 'run';
}

export interface EnqueueOptions extends TaskOptions, TransactionOptions {}

type PayloadField<P> = undefined extends P ? { payload?: P } : { payload: P };

/** One task of `enqueueMany`: its type, its payload and its options. */
export type EnqueueItem<T extends TaskType = TaskType> = T extends unknown
  ? { type: T } & PayloadField<TaskPayload<T>> & TaskOptions
  : never;

/** Selects tasks by id, by type and `uniqueKey`, or by `ref`. */
export type CancelTarget = string | { type: TaskType; uniqueKey: string | number } | { ref: RefInput };

export interface WaitOptions {
  /** `waitFor` rejects with `WAIT_TIMEOUT` after this time. `false` disables the timeout. Default `'30s'`. */
  timeout?: Duration | false;
  signal?: AbortSignal;
}

export interface RuntimeScheduleOptions<T extends TaskType = TaskType>
  extends ScheduleOptions<TaskPayload<T>>, TransactionOptions {
  type: T;
}

export const parseRef: Parser<TaskRef> = objectOf({ table: parseName, id: parseKey }, ['table', 'id']);

export const TRANSACTION_FIELDS = { manager: parseUnknown, session: parseUnknown };

export const parseTransactionOptions = objectOf(TRANSACTION_FIELDS);
export const parseScheduleOptions = objectOf({ type: parseType, ...SCHEDULE_FIELDS, ...TRANSACTION_FIELDS }, [
  'type',
  'cron',
]);

export const parseSignal: Parser<AbortSignal> = (value, field) => {
  if (value instanceof AbortSignal) return value;
  throw createInvalidInputError(field, 'an AbortSignal', value);
};
export const parseWaitOptions = objectOf({ timeout: orFalse(durationOf(1)), signal: parseSignal });

const parseKeyTarget = objectOf({ type: parseType, uniqueKey: parseKey }, ['type', 'uniqueKey']);
const parseRefTarget = objectOf({ ref: parseRef }, ['ref']);

export function parseCancelTarget(target: unknown): TaskSelector {
  if (typeof target !== 'object' || target === null) return { ids: [parseId(target, 'id')] };
  if ('ref' in target) return parseRefTarget(target, '');
  if (!('type' in target || 'uniqueKey' in target)) {
    throw createInvalidInputError('target', 'an id, { type, uniqueKey } or { ref }', target);
  }
  const { type, uniqueKey } = parseKeyTarget(target, '');
  return { type, key: uniqueKey };
}

export const parseScheduleName: Parser<string> = (value, field) => {
  const name = parseTrimmedName(value, field);
  if (!name.startsWith(DECLARED_PREFIX)) return name;
  const expected = `a name without the prefix "${DECLARED_PREFIX}", which is reserved for the schedules of handlers`;
  throw createInvalidInputError(field, expected, value);
};
