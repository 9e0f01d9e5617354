import { createInvalidInputError, listOf, parseName, type Parser } from '../core/validation/parsers.js';
import type { TaskDetail } from './admin.types.js';

/** Returns the value to display instead of `value`, which is never null. */
export type Redactor = (value: any, about: { type: string; field: 'payload' | 'result' | 'progress' }) => unknown;

/** `true` redacts whole values. A list redacts the values of those keys at any depth, case-insensitively. */
export type Redaction = boolean | string[] | Redactor;

const REDACTED = '[redacted]';

export const parseRedaction: Parser<Redactor> = (redaction, field) => {
  if (typeof redaction === 'function') return redaction as Redactor;
  if (typeof redaction === 'boolean') return (value) => (redaction ? REDACTED : value);
  if (!Array.isArray(redaction)) throw createInvalidInputError(field, 'true, a list of keys or a function', redaction);
  const keys = new Set(listOf(parseKeyName, 1_000)(redaction, field));
  return (value) =>
    JSON.parse(JSON.stringify(value), (key, nested) => (keys.has(key.toLowerCase()) ? REDACTED : nested));
};

/** Rejects a path such as `card.number`, which would match no key and so redact nothing. */
const parseKeyName: Parser<string> = (value, field) => {
  const key = parseName(value, field).trim().toLowerCase();
  if (/[.*[]/.test(key))
    throw createInvalidInputError(field, 'one key, which is redacted at any depth (for paths, pass a function)', value);
  return key;
};

export function redactTask(task: TaskDetail, redact: Redactor): TaskDetail {
  const redacted = { ...task };
  for (const field of ['payload', 'result', 'progress'] as const) {
    if (task[field] !== null) redacted[field] = redact(task[field], { type: task.type, field }) ?? null;
  }
  return redacted;
}
