import { InvalidInputError } from '../core/errors.js';
import { Snooze } from '../core/handler-errors.js';
import { parseInstant } from '../core/validation/instant.js';
import { serializeJson } from '../core/validation/json.js';
import {
  parseUnknown,
  objectOf,
  integerOf,
  listOf,
  parseId,
  parseKey,
  suggestName,
} from '../core/validation/parsers.js';
import { LIMITS } from '../core/limits.js';
import type { Task, TaskPayload, TaskResult, TaskType } from '../core/task.js';
import { serializeResults } from '../execution/run/invoke-handler.js';
import { defineHandlers, type Handler } from '../handlers/handler.js';
import type { AttemptContext, BatchContext, TaskContext, TaskInfo } from '../handlers/task-context.js';
import { parseRef, parseSignal, type TaskOptions } from '../request/request-options.js';
import { getServiceHandlers } from './service-handlers.js';

/** Overrides for the handler's `TaskContext`. The other fields have the values of a first attempt. */
export interface ContextOverrides
  extends
    Partial<Pick<TaskContext, 'id' | 'attempt' | 'maxAttempts' | 'context' | 'lastProgress' | 'signal'>>,
    Pick<TaskOptions, 'runAt' | 'ref' | 'group'> {
  /** A real manager or a mock. `outsideTransaction` passes the same value. */
  manager?: unknown;
  session?: unknown;
  dependencies?: Array<Partial<Task>>;
}

export interface HandlerRun<R = unknown> {
  /** The handler's result after a JSON round trip, or null after a snooze. */
  result: R | null;
  /** The values that were passed to `task.progress`, in order. */
  progress: unknown[];
  /** Set if the handler threw `task.snooze(...)`. */
  snoozedMs?: number;
}

const toStoredJson = (value: unknown, field: string): unknown => JSON.parse(serializeJson(value, field));
const parseAttempt = integerOf(1, LIMITS.retries + 1);
const parseOverrides = objectOf({
  id: parseId,
  attempt: parseAttempt,
  maxAttempts: parseAttempt,
  runAt: parseInstant,
  ref: parseRef,
  group: parseKey,
  context: toStoredJson,
  lastProgress: toStoredJson,
  signal: parseSignal,
  manager: parseUnknown,
  session: parseUnknown,
  dependencies: listOf(parseUnknown, LIMITS.dependencies),
});
type ParsedOverrides = ReturnType<typeof parseOverrides>;

/**
 * Calls the service's handler of `type` as a worker would, with no database: the payload goes through JSON and the
 * `payload` option, the result through JSON, and `afterCommit` callbacks run. Rejects with what the handler throws.
 */
export async function runHandler<T extends TaskType>(
  service: object,
  type: T,
  payload?: TaskPayload<T>,
  context: ContextOverrides = {},
): Promise<HandlerRun<TaskResult<T>>> {
  const run = await runAttempt(getHandler(service, type), [payload], parseOverrides(context, ''));
  return { ...run, result: (run.result?.[0] ?? null) as TaskResult<T> | null };
}

/** Like `runHandler`, for a handler with the `batch` option. `result` has one item for each payload. */
export async function runBatchHandler<T extends TaskType>(
  service: object,
  type: T,
  payloads: Array<TaskPayload<T>>,
  context: Omit<ContextOverrides, 'id' | 'lastProgress'> = {},
): Promise<HandlerRun<Array<TaskResult<T> | null>>> {
  const handler = getHandler(service, type);
  if (!handler.batch)
    throw new InvalidInputError('type', `is "${type}", whose handler has no batch option. Use runHandler.`);
  const run = await runAttempt(
    handler,
    listOf(parseUnknown, handler.batch.size)(payloads, 'payloads'),
    parseOverrides(context, ''),
  );
  return run as HandlerRun<Array<TaskResult<T> | null>>;
}

function getHandler(service: object, type: string): Handler {
  if (typeof service === 'function') throw new InvalidInputError('service', 'is a class. Pass an instance of it.');
  const handlers = defineHandlers(getServiceHandlers(service), {});
  const handler = handlers.get(type);
  if (handler) return handler;
  const hint = handlers.size > 0 ? suggestName(type, [...handlers.keys()]) : 'The service has no handlers.';
  throw new InvalidInputError('type', `is "${type}", which has no @TaskHandler in this service. ${hint}`);
}

async function runAttempt(
  handler: Handler,
  inputs: unknown[],
  overrides: ParsedOverrides,
): Promise<HandlerRun<unknown[]>> {
  const payloads = inputs.map((payload) => toStoredJson(payload, 'payload'));
  if (handler.validatePayload)
    for (const [index, payload] of payloads.entries()) payloads[index] = await handler.validatePayload(payload);

  const tasks = payloads.map((_, index) => createTaskInfo(handler, overrides.id ?? String(index + 1), overrides));
  const progress: unknown[] = [];
  const callbacks: Array<() => unknown> = [];
  const context: TaskContext & BatchContext = {
    ...tasks[0]!,
    tasks,
    signal: overrides.signal ?? new AbortController().signal,
    manager: overrides.manager as AttemptContext['manager'],
    session: overrides.session as AttemptContext['session'],
    snooze: (duration) => new Snooze(duration),
    outsideTransaction: (work) => work(context.manager),
    afterCommit: (callback) => void callbacks.push(callback),
    progress: (value) => void progress.push(toStoredJson(value, 'progress')),
    get lastProgress() {
      return progress.length > 0 ? progress.at(-1) : (overrides.lastProgress ?? null);
    },
  };

  let returned: unknown;
  try {
    returned = await handler.call(handler.batch ? payloads : payloads[0], context);
  } catch (error) {
    if (error instanceof Snooze) return { result: null, progress, snoozedMs: error.delayMs };
    throw error;
  }
  const results = serializeResults(handler, tasks.length, returned);
  for (const callback of callbacks) await callback();
  return { result: results.map((json): unknown => JSON.parse(json ?? 'null')), progress };
}

function createTaskInfo({ type, retries }: Handler, id: string, overrides: ParsedOverrides): TaskInfo {
  const {
    attempt = 1,
    maxAttempts = Math.max(attempt, retries + 1),
    runAt = new Date(),
    dependencies = [],
  } = overrides;
  return {
    id,
    type,
    attempt,
    maxAttempts,
    runAt,
    ref: overrides.ref ?? null,
    group: overrides.group ?? null,
    context: overrides.context,
    idempotencyKey: `test-${id}`,
    dependencies: async () => dependencies as Task[],
  };
}
