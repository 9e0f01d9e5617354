import { InvalidInputError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';
import type { NewTask } from '../core/store/request.store.js';
import { parseDuration } from '../core/validation/duration.js';
import { parseInstant } from '../core/validation/instant.js';
import { serializeJson } from '../core/validation/json.js';
import {
  createInvalidInputError,
  listOf,
  objectOf,
  oneOf,
  parseId,
  parseKey,
  parseType,
} from '../core/validation/parsers.js';
import { parsePriority, parseRetries } from '../core/validation/schedule.js';
import { parseRef, TRANSACTION_FIELDS } from './request-options.js';

/** The size that one id in `after` adds to a list's total. */
const DEPENDENCY_BYTES = 24;

const parseIds = listOf(parseId, LIMITS.dependencies);

const TASK_FIELDS = {
  runAt: parseInstant,
  delay: parseDuration,
  priority: parsePriority,
  ref: parseRef,
  retries: parseRetries,
  uniqueKey: parseKey,
  uniqueFor: parseDuration,
  debounce: objectOf({ key: parseKey, wait: parseDuration, maxWait: parseDuration }, ['key', 'wait']),
  group: parseKey,
  after: (value: unknown, field: string): string[] => [
    ...new Set(parseIds(typeof value === 'string' ? [value] : value, field)),
  ],
  onDependencyFailure: oneOf('cancel', 'run'),
};

export const parseEnqueueOptions = objectOf({ ...TASK_FIELDS, ...TRANSACTION_FIELDS });
const parseItemFields = objectOf({ type: parseType, payload: serializeJson, ...TASK_FIELDS }, ['type']);

/** Parses one item of `enqueueMany`. The `field` of an error is relative to the item. */
export function parseItem(item: unknown): NewTask {
  const options = parseItemFields(item, '');
  return toNewTask(options.type, options.payload ?? 'null', options);
}

/** Throws for options that conflict. Every result has the same keys, so that V8 gives all tasks one hidden class. */
export function toNewTask(type: string, payload: string, options: ReturnType<typeof parseEnqueueOptions>): NewTask {
  const { runAt, delay, uniqueKey, uniqueFor, debounce, after } = options;
  if (runAt && delay !== undefined)
    throw new InvalidInputError('delay', 'cannot be given together with runAt. Keep one.');
  if (uniqueFor !== undefined && uniqueKey === undefined)
    throw new InvalidInputError('uniqueFor', 'needs a uniqueKey.');
  if (options.onDependencyFailure && !after) throw new InvalidInputError('onDependencyFailure', 'needs after.');
  const conflictingOption =
    debounce && (['runAt', 'delay', 'uniqueKey', 'after'] as const).find((name) => options[name] !== undefined);
  if (conflictingOption)
    throw new InvalidInputError(
      conflictingOption,
      'cannot be given together with debounce, which decides when the task runs.',
    );
  if (debounce?.maxWait !== undefined && debounce.maxWait < debounce.wait) {
    throw new InvalidInputError('debounce.maxWait', 'is shorter than debounce.wait. Make it at least as long.');
  }
  return {
    type,
    payload,
    runAt,
    delayMs: debounce?.wait ?? delay,
    priority: options.priority,
    retries: options.retries,
    ref: options.ref,
    group: options.group,
    context: undefined,
    key: debounce?.key ?? uniqueKey,
    uniqueForMs: uniqueFor || undefined,
    debounce: debounce && { maxWaitMs: debounce.maxWait },
    after: after?.length ? after : undefined,
    runOnDependencyFailure: options.onDependencyFailure === 'run' || undefined,
  };
}

export function parseItems(items: unknown): NewTask[] {
  if (!Array.isArray(items)) throw createInvalidInputError('tasks', 'an array', items);
  if (items.length > LIMITS.listLength) throw createListTooLargeError(`${LIMITS.listLength} items`);

  const tasks: NewTask[] = [];
  let totalBytes = 0;
  for (let index = 0; index < items.length; index++) {
    const item: unknown = items[index];
    if (typeof item !== 'object' || item === null)
      throw createInvalidInputError(`tasks[${index}]`, 'an object with a type', item);
    try {
      tasks.push(parseItem(item));
    } catch (error) {
      rethrowWithIndex(index, error);
    }
    totalBytes += tasks[index]!.payload.length + (tasks[index]!.after?.length ?? 0) * DEPENDENCY_BYTES;
    if (totalBytes > LIMITS.listBytes)
      throw createListTooLargeError(`${LIMITS.listBytes} bytes of payloads and dependencies`);
  }
  return tasks;
}

function createListTooLargeError(limit: string): InvalidInputError {
  return new InvalidInputError(
    'tasks',
    `has more than ${limit}. Split the list. Calls in one transaction are still atomic.`,
  );
}

/** Prefixes the `field` of an `InvalidInputError` with the task's position in `enqueueMany`. */
export function rethrowWithIndex(index: number, error: unknown): never {
  throw error instanceof InvalidInputError ? error.withParentField(`tasks[${index}]`) : error;
}
