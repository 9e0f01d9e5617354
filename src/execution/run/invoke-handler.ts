import { AsyncResource } from 'node:async_hooks';
import { createAttemptEndedError, InvalidInputError } from '../../core/errors.js';
import { NonRetryableError } from '../../core/handler-errors.js';
import { parseTaskMetadata } from '../../core/task-metadata.js';
import { serializeJson } from '../../core/validation/json.js';
import type { Handler } from '../../handlers/handler.js';
import { runInSpan } from '../../observability/tracing.js';
import type { Attempt } from './attempt.js';
import { TaskContextImpl } from './task-context-impl.js';

/** A payload could not be fetched from the store. The attempt counts as interrupted, not as failed. */
export class PayloadUnavailableError extends Error {}

/** Calls the handler in an async context of its own, so that no context that it enters leaks to the next handler. */
export function invokeHandler(attempt: Attempt): unknown {
  return new AsyncResource('Task').runInAsyncScope(enterAttempt, undefined, attempt);
}

function enterAttempt(attempt: Attempt): unknown {
  const run = (): unknown => attempt.dependencies.attemptStorage.run(attempt, restoreAppContext, attempt);
  return attempt.span ? runInSpan(attempt.span, run) : run();
}

/** A batch may mix tenants, so no context is restored for it. Each of its tasks has the value as `context`. */
function restoreAppContext(attempt: Attempt): unknown {
  const task = attempt.claims[0]!;
  const context = new TaskContextImpl(attempt, task);
  const carrier = attempt.dependencies.settings.context;
  const value = carrier && !attempt.handler.batch ? parseTaskMetadata(task.details.context).app : undefined;
  if (value === undefined) return callHandler(attempt, context);
  return carrier!.restore(value, context, () => callHandler(attempt, context));
}

/** The common case calls the handler synchronously, which saves a promise for each task. */
function callHandler(attempt: Attempt, context: TaskContextImpl): unknown {
  const { handler } = attempt;
  const { payload } = attempt.claims[0]!;
  if (handler.batch || handler.validatePayload || payload === undefined) return validateAndCall(attempt, context);
  return handler.call(JSON.parse(payload), context);
}

async function validateAndCall(attempt: Attempt, context: TaskContextImpl): Promise<unknown> {
  const { handler, claims } = attempt;
  const fetched = claims.some(({ payload }) => payload === undefined) ? await fetchPayloads(attempt) : undefined;
  const payloads = claims.map(({ id, payload }): unknown =>
    payload === undefined ? fetched!.get(id) : JSON.parse(payload),
  );
  try {
    if (handler.validatePayload) {
      for (const [index, payload] of payloads.entries()) payloads[index] = await handler.validatePayload(payload);
    }
  } catch (error) {
    throw toNonRetryable(error);
  }
  if (attempt.phase !== 'running') throw createAttemptEndedError();
  return handler.call(handler.batch ? payloads : payloads[0], context);
}

/** Fetches the payloads that were too large to be returned with their claim. */
async function fetchPayloads({ claims, dependencies }: Attempt): Promise<Map<string, unknown>> {
  const ids = claims.filter(({ payload }) => payload === undefined).map(({ id }) => id);
  const tasks = await dependencies.store.requests.find({ ids }).catch((cause: unknown) => {
    throw new PayloadUnavailableError('The payload could not be fetched', { cause });
  });
  if (tasks.length < ids.length) throw new PayloadUnavailableError('The task was deleted');
  return new Map(tasks.map(({ id, payload }) => [id, payload]));
}

const NO_RESULT: ReadonlyArray<undefined> = [undefined];

/** Returns each task's result as JSON. It is called before the commit, so an invalid result rolls the attempt back. */
export function serializeResults(
  handler: Handler,
  taskCount: number,
  returned: unknown,
): ReadonlyArray<string | undefined> {
  if (!handler.batch) return returned === undefined ? NO_RESULT : [serializeResult(returned)];
  if (returned === undefined) return Array.from<undefined>({ length: taskCount });
  if (Array.isArray(returned) && returned.length === taskCount) return Array.from(returned, serializeResult);
  throw new NonRetryableError(
    `result must be an array with one item for each of the batch's ${taskCount} payloads, or nothing.`,
  );
}

function serializeResult(value: unknown): string | undefined {
  try {
    return value === undefined || value === null ? undefined : serializeJson(value, 'result');
  } catch (error) {
    throw toNonRetryable(error);
  }
}

/** A retry would fail validation in the same way, after it had repeated the handler's effects outside the database. */
function toNonRetryable(error: unknown): unknown {
  return error instanceof InvalidInputError ? new NonRetryableError(error.message) : error;
}
