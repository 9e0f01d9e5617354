import { DEFAULT_BACKOFF } from '../core/backoff.js';
import { InvalidInputError, TaskQueueError } from '../core/errors.js';
import { parseType } from '../core/validation/parsers.js';
import { defineSchedule } from '../core/validation/schedule.js';
import type { RetryPolicy } from '../core/retry-policy.js';
import { DECLARED_PREFIX, type ScheduleDefinition } from '../core/store/schedule.store.js';
import type { Isolation } from '../core/store/task-transaction.js';
import type { HandlerSummary } from '../core/store/worker.store.js';
import { type ParsedDefaults, type ParsedOptions, parseHandlerOptions } from './handler-options.js';
import type { PayloadValidator } from './payload-validation.js';

/** A method with `@TaskHandler`, before its options are validated. */
export interface DiscoveredHandler {
  /** Identifies the method in error messages. */
  name: string;
  type: unknown;
  options: unknown;
  call: (payload: unknown, context: unknown) => unknown;
}

/** A handler with validated options and their defaults. */
export interface Handler
  extends RetryPolicy, Omit<HandlerSummary, 'schedule'>, Pick<DiscoveredHandler, 'name' | 'call'> {
  validatePayload?: PayloadValidator;
  timeoutMs: number;
  transactional: boolean;
  isolation?: Isolation;
  concurrency?: number;
  batch?: { size: number; waitMs: number };
  schedule?: ScheduleDefinition;
}

const DEFAULT_TIMEOUT_MS = 15 * 60_000;

/** Returns the handlers by type. Throws for invalid options, and for two handlers of one type. */
export function defineHandlers(discovered: DiscoveredHandler[], defaults: ParsedDefaults): Map<string, Handler> {
  const handlers = new Map<string, Handler>();
  for (const method of discovered) {
    const handler = defineHandler(method, defaults);
    const existing = handlers.get(handler.type);
    if (existing) {
      const problem = `"${handler.type}" is also handled by ${existing.name}. Remove one of the handlers.`;
      throw createHandlerConfigurationError(method, problem);
    }
    handlers.set(handler.type, handler);
  }
  for (const handler of handlers.values()) assertNoErrorCycle(handler, handlers);
  return handlers;
}

function defineHandler(method: DiscoveredHandler, defaults: ParsedDefaults): Handler {
  let type: string;
  let handlerOptions: ParsedOptions;
  try {
    type = parseType(method.type, 'type');
    handlerOptions = parseHandlerOptions(method.options, '');
  } catch (error) {
    throw error instanceof InvalidInputError ? createHandlerConfigurationError(method, error.message) : error;
  }
  // A default onError must not apply to its own handler.
  const options = { ...defaults, onError: defaults.onError === type ? undefined : defaults.onError, ...handlerOptions };
  const conflict = findConflict(handlerOptions, options);
  if (conflict) throw createHandlerConfigurationError(method, conflict);

  const { payload, timeout = DEFAULT_TIMEOUT_MS, batch, schedule, ...rest } = options;
  return {
    retries: 0,
    backoff: DEFAULT_BACKOFF,
    onCrash: 'retry',
    transactional: true,
    ...rest,
    type,
    name: method.name,
    call: method.call,
    validatePayload: payload,
    timeoutMs: timeout === false ? Infinity : timeout,
    batch: batch && { size: batch.size, waitMs: batch.wait ?? 0 },
    schedule: schedule && defineSchedule(DECLARED_PREFIX + type, type, schedule),
  };
}

function findConflict(handlerOptions: ParsedOptions, options: ParsedOptions): string | undefined {
  if (handlerOptions.isolation && options.transactional === false) {
    return 'isolation has no effect with transactional: false. Remove one of them.';
  }
  if (options.batch && options.schedule) {
    return 'a schedule has one task at a time, so there is nothing to batch. Remove batch or schedule.';
  }
  for (const name of ['globalConcurrency', 'rateLimit'] as const) {
    const limit = options[name];
    if (options.batch && limit?.scope === 'type' && limit.max < options.batch.size) {
      return `${name} counts tasks, not calls, so ${limit.max} can never fill a batch of ${options.batch.size}. Raise it, or lower batch.size.`;
    }
  }
  if (options.ordered && options.globalConcurrency?.scope === 'group' && options.globalConcurrency.max > 1) {
    return `ordered runs one task of a group at a time, but globalConcurrency allows ${options.globalConcurrency.max}. Remove one of them.`;
  }
  return undefined;
}

function assertNoErrorCycle(start: Handler, handlers: Map<string, Handler>): void {
  const chain = [start.type];
  for (let next = start.onError; next !== undefined; next = handlers.get(next)?.onError) {
    if (chain.includes(next)) {
      const problem = `onError forms a cycle (${[...chain, next].join(' → ')}). Remove one of these onError options.`;
      throw createHandlerConfigurationError(start, problem);
    }
    chain.push(next);
  }
}

export function createHandlerConfigurationError(
  { name }: Pick<DiscoveredHandler, 'name'>,
  problem: string,
): TaskQueueError {
  return new TaskQueueError('INVALID_CONFIGURATION', `@TaskHandler on ${name}: ${problem}`);
}
