import type { QueueSettings } from '../core/settings.js';
import { validateCronExpression } from 'cron';
import { DEFAULT_SCHEMA, SCHEMA_NAME } from '../../migrations/postgres/index.js';
import type { ClientSession, DataSource, EntityManager } from '../core/driver-types.js';
import { InvalidInputError, TaskQueueError } from '../core/errors.js';
import { type Duration, durationOf, parseDuration } from '../core/validation/duration.js';
import {
  parseUnknown,
  functionOf,
  objectOf,
  createInvalidInputError,
  orFalse,
  parseBoolean,
  type Parser,
  parseTypes,
} from '../core/validation/parsers.js';
import type { StoreFactory } from '../core/store/task.store.js';
import type { FinishedStatus, TaskType } from '../core/task.js';
import {
  type ParsedDefaults,
  type HandlerDefaults,
  parseConcurrency,
  parseHandlerDefaults,
} from '../handlers/handler-options.js';
import type { TaskContext } from '../handlers/task-context.js';

/** Carries a value, such as a tenant or a request id, from the code that enqueues to the handler. */
export interface ContextCarrier<V = unknown> {
  /** Called at each enqueue. Returns a JSON value to store with the task, or undefined to store none. */
  capture(): V | undefined;
  /** Called around each attempt of a task that has a value. Must call `run` and return what it returns. */
  restore(value: V, task: TaskContext, run: () => unknown): unknown;
}

export interface TaskQueueOptions {
  /** If `false`, this process enqueues tasks but does not run them. Default `true`. */
  worker?: boolean;
  /** The types that this process executes. Default: all that have a handler. */
  types?: TaskType[];
  /** The maximum number of concurrent handler calls in this process. Default 25. */
  concurrency?: number;
  /** The maximum number of open task transactions. The default reserves part of the app's pool, such as 2 of 10. */
  maxConnections?: number;
  /** The cron expression of the tick, on which the worker polls and runs maintenance. Default: every second. */
  cron?: string;
  /** Notifies other processes of an enqueue. If `false`, they find the task at their next tick. Default `true`. */
  notify?: boolean;
  /** How long a worker keeps its tasks after its last heartbeat. Default `'30s'`. */
  lease?: Duration;
  /** How long shutdown waits for running handlers before it aborts them and releases their tasks. Default `'25s'`. */
  shutdownTimeout?: Duration;
  /**
   * How long finished tasks are kept, where `false` means forever. A single duration applies to COMPLETED and
   * CANCELLED. Default: 7 days for those, and forever for ERROR.
   */
  retention?: Duration | false | Partial<Record<FinishedStatus | Lowercase<FinishedStatus>, Duration | false>>;
  /** If `false`, the boot checks the schema's version but does not migrate. Default `true`. */
  migrate?: boolean;
  /** The PostgreSQL schema, or the prefix of the MongoDB collections. Default `'task_queue'`. */
  schema?: string;
  /** A DataSource or its name. Default: the app's default one. */
  dataSource?: DataSource | string;
  /** `mongoStore(...)` from `nestjs-task-queue/mongo`. Default: PostgreSQL. */
  store?: StoreFactory;
  /** Returns the caller's ambient transaction, as in `() => txHost.tx`. */
  transaction?: () => EntityManager | ClientSession | null | undefined;
  /** Passes a value, such as a tenant id, from each enqueue to its handler. */
  context?: ContextCarrier;
  /** Default handler options for every type. A handler's own options override them. */
  defaults?: HandlerDefaults;
}

/** The options, validated and with their defaults. */
export interface ParsedQueueOptions extends QueueSettings {
  store?: StoreFactory;
  dataSource?: unknown;
  defaults: ParsedDefaults;
}

const WEEK_MS = 7 * 86_400_000;
const parsePeriod = orFalse(parseDuration);
const parsePeriodByStatus = objectOf({ completed: parsePeriod, cancelled: parsePeriod, error: parsePeriod });

const parseRetention: Parser<QueueSettings['retentionMs']> = (value, field) => {
  const periods =
    typeof value === 'object' && value !== null
      ? parsePeriodByStatus(
          Object.fromEntries(Object.entries(value).map(([key, period]) => [key.toLowerCase(), period])),
          field,
        )
      : { completed: parsePeriod(value, field), cancelled: parsePeriod(value, field) };
  const { completed: COMPLETED = WEEK_MS, cancelled: CANCELLED = WEEK_MS, error: ERROR = false } = periods;
  return Object.fromEntries(Object.entries({ COMPLETED, CANCELLED, ERROR }).filter(([, period]) => period !== false));
};

const parseTickCron: Parser<string> = (value, field) => {
  if (typeof value === 'string' && validateCronExpression(value).valid) return value;
  throw createInvalidInputError(field, 'a cron expression such as "*/5 * * * * *"', value);
};

const parseSchemaName: Parser<string> = (value, field) => {
  if (typeof value === 'string' && SCHEMA_NAME.test(value.trim())) return value.trim();
  throw createInvalidInputError(field, 'up to 48 letters, digits, "_" or "-", beginning with a letter', value);
};

/** Returns the same object and not a copy, because its methods may use `this`. */
const parseContextCarrier: Parser<ContextCarrier> = (value, field) => {
  const carrier = Object(value) as Record<string, unknown>;
  for (const method of ['capture', 'restore']) functionOf()(carrier[method], `${field}.${method}`);
  return value as ContextCarrier;
};

const parseFields = objectOf({
  worker: parseBoolean,
  types: parseTypes,
  concurrency: parseConcurrency,
  maxConnections: parseConcurrency,
  cron: parseTickCron,
  notify: parseBoolean,
  lease: durationOf(200),
  shutdownTimeout: parseDuration,
  retention: parseRetention,
  migrate: parseBoolean,
  schema: parseSchemaName,
  dataSource: parseUnknown,
  store: functionOf<StoreFactory>(),
  transaction: functionOf<() => unknown>(),
  context: parseContextCarrier,
  defaults: parseHandlerDefaults,
});

export function parseQueueOptions(options: unknown): ParsedQueueOptions {
  try {
    const { lease = 30_000, shutdownTimeout = 25_000, retention, ...parsed } = parseFields(options, '');
    if (parsed.store && parsed.dataSource !== undefined) {
      throw new InvalidInputError('dataSource', 'has no effect together with store. Remove one of them.');
    }
    return {
      worker: true,
      concurrency: 25,
      cron: '* * * * * *',
      notify: true,
      migrate: true,
      schema: DEFAULT_SCHEMA,
      defaults: {},
      ...parsed,
      leaseMs: lease,
      shutdownTimeoutMs: shutdownTimeout,
      retentionMs: retention ?? parseRetention({}, ''),
    };
  } catch (error) {
    throw error instanceof InvalidInputError ? createConfigurationError(error.message) : error;
  }
}

export function createConfigurationError(problem: string): TaskQueueError {
  return new TaskQueueError('INVALID_CONFIGURATION', `TaskQueueModule: ${problem}`);
}
