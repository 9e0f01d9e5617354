import { type Backoff, parseBackoff } from '../core/backoff.js';
import { type Duration, durationOf, parseDuration } from '../core/validation/duration.js';
import { parseRetries, SCHEDULE_FIELDS, type ScheduleOptions } from '../core/validation/schedule.js';
import {
  objectOf,
  integerOf,
  oneOf,
  orFalse,
  parseBoolean,
  type Parser,
  parseType,
} from '../core/validation/parsers.js';
import { LIMITS } from '../core/limits.js';
import { type Isolation, ISOLATION_LEVELS } from '../core/store/task-transaction.js';
import type { HandlerSummary } from '../core/store/worker.store.js';
import type { TaskType } from '../core/task.js';
import { type PayloadSchema, parsePayloadSchema } from './payload-validation.js';

/** `'type'` has one limit for the task type. `'group'` has one per `group`, and tasks without a group share one. */
export type LimitScope = 'type' | 'group';

/** The handler options that the module's `defaults` can set for every type. */
export interface HandlerDefaults {
  /** The maximum number of retries after the first attempt. Default 0. */
  retries?: number;
  /** The delay before a retry. Default: exponential from 2 s to 1 h, with jitter. */
  backoff?: Backoff;
  /** Whether a crashed or interrupted attempt runs again (`'retry'`, the default) or ends the task in ERROR. */
  onCrash?: 'retry' | 'error';
  /** A task type that is enqueued with the payload `{ taskId }`, atomically with the move to ERROR. */
  onError?: TaskType;
  /** After this time `task.signal` aborts, and the attempt rolls back and fails. `false` disables it. Default `'15m'`. */
  timeout?: Duration | false;
  /** If `false`, the handler runs without a transaction, so its writes may be repeated. Use it for long work. */
  transactional?: boolean;
  /** The isolation level of the handler's transaction. Default: that of the DataSource. */
  isolation?: Isolation;
  /** The maximum number of concurrent calls of this handler in this process. */
  concurrency?: number;
  /** The maximum number of PROCESSING tasks of this type across all processes. */
  globalConcurrency?: number | { max: number; scope?: LimitScope };
  /** At most `max` attempts start in any window of length `per`, across all processes. */
  rateLimit?: { max: number; per: Duration; scope?: LimitScope };
  /** Runs the tasks of each `group` one at a time, in enqueue order. */
  ordered?: boolean;
}

export interface HandlerOptions<P = unknown> extends HandlerDefaults {
  /**
   * A class-validator DTO or a Standard Schema. The payload is validated before each attempt, and also at enqueue in
   * a process that has this handler.
   */
  payload?: PayloadSchema<P>;
  /** Runs this type on a cron schedule. An occurrence gets one task across all processes, and tasks never overlap. */
  schedule?: ScheduleOptions;
}

export interface BatchHandlerOptions<P = unknown> extends Omit<HandlerOptions<P>, 'schedule'> {
  /** Passes up to `size` tasks to one call, in one transaction. A partial batch waits up to `wait` for more tasks. */
  batch: { size: number; wait?: Duration };
}

export const parseConcurrency: Parser<number> = integerOf(1, LIMITS.concurrency);
const parseMax = integerOf(1, 1_000_000_000);
const parseScope = oneOf('type', 'group');

const parseGlobalConcurrency: Parser<HandlerSummary['globalConcurrency']> = (value, field) => {
  if (typeof value !== 'object') return { max: parseMax(value, field), scope: 'type' };
  return { scope: 'type', ...objectOf({ max: parseMax, scope: parseScope }, ['max'])(value, field) };
};

const parseRateLimitFields = objectOf({ max: parseMax, per: durationOf(1), scope: parseScope }, ['max', 'per']);

const parseRateLimit: Parser<HandlerSummary['rateLimit']> = (value, field) => {
  const { max, per, scope = 'type' } = parseRateLimitFields(value, field);
  return { max, perMs: per, scope };
};

const DEFAULT_FIELDS = {
  retries: parseRetries,
  backoff: parseBackoff,
  onCrash: oneOf('retry', 'error'),
  onError: parseType,
  timeout: orFalse(durationOf(1)),
  transactional: parseBoolean,
  isolation: oneOf(...ISOLATION_LEVELS),
  concurrency: parseConcurrency,
  globalConcurrency: parseGlobalConcurrency,
  rateLimit: parseRateLimit,
  ordered: parseBoolean,
};

export const parseHandlerDefaults = objectOf(DEFAULT_FIELDS);
export type ParsedDefaults = ReturnType<typeof parseHandlerDefaults>;

export const parseHandlerOptions = objectOf({
  ...DEFAULT_FIELDS,
  payload: parsePayloadSchema,
  batch: objectOf({ size: integerOf(1, LIMITS.batchSize), wait: parseDuration }, ['size']),
  schedule: objectOf(SCHEDULE_FIELDS, ['cron']),
});
export type ParsedOptions = ReturnType<typeof parseHandlerOptions>;
