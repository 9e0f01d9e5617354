import { InvalidInputError } from '../core/errors.js';
import { parseInstant } from '../core/validation/instant.js';
import {
  objectOf,
  createInvalidInputError,
  listOf,
  oneOf,
  parseId,
  parseKey,
  parseName,
  parseType,
  type Parser,
} from '../core/validation/parsers.js';
import { LIMITS } from '../core/limits.js';
import type { TaskSummary } from '../core/store/admin.store.js';
import { TaskStatus } from '../core/task.js';
import { getErrorPattern, getFingerprint } from './error-pattern.js';

const MAX_IDS = 1_000;

/** Accepts one value, an array, or a comma-separated string from a query string or a command line. */
function oneOrMoreOf<T>(parse: Parser<T>): Parser<T[]> {
  const parseList = listOf(parse, MAX_IDS);
  return (value, field) => {
    const items = typeof value === 'string' ? value.split(',').filter((item) => item.trim()) : [value].flat();
    if (items.length === 0) throw createInvalidInputError(field, 'one value or more', value);
    return [...new Set(parseList(items, field))];
  };
}

const parseSearchText: Parser<string> = (value, field) => {
  if (typeof value === 'string' && value.trim() && value.length <= LIMITS.errorLength) return value.trim();
  throw createInvalidInputError(field, `text of 1 to ${LIMITS.errorLength} characters`, value);
};

const parseFingerprint: Parser<string> = (value, field) => {
  const text = typeof value === 'string' ? value.trim().toLowerCase() : '';
  if (!/^[\da-f]{16}$/.test(text))
    throw createInvalidInputError(field, "a failure group's fingerprint of 16 hex digits", value);
  return text;
};

/** Restores the `+` of a UTC offset, which a query string decodes as a space unless it is percent-encoded. */
const parseTimeBound: Parser<Date> = (value, field) =>
  parseInstant(typeof value === 'string' ? value.replace(/(T[\d:.]+) (\d\d(?::?\d\d)?)$/i, '$1+$2') : value, field);

export const FILTER_FIELDS = {
  ids: oneOrMoreOf(parseId),
  status: oneOrMoreOf(oneOf(...Object.values(TaskStatus))),
  type: parseType,
  refId: parseKey,
  refTable: parseName,
  group: parseKey,
  from: parseTimeBound,
  to: parseTimeBound,
  error: parseSearchText,
  fingerprint: parseFingerprint,
};

const parseFields = objectOf(FILTER_FIELDS);

/** A validated `TaskFilter`. */
export type ParsedFilter = ReturnType<typeof parseFields>;

/** Rejects invalid combinations of conditions. */
export function validateFilter(filter: ParsedFilter): ParsedFilter {
  const { refTable, refId, from, to } = filter;
  if (refTable !== undefined && refId === undefined) throw new InvalidInputError('refId', 'is required with refTable.');
  if (from && to && from >= to) throw createInvalidInputError('to', `later than from, ${from.toISOString()}`, to);
  return filter;
}

/** Also rejects a condition that is `undefined`, because an unset variable must not widen a bulk action. */
export function parseBulkFilter(value: unknown): ParsedFilter {
  const filter = validateFilter(parseFields(value ?? {}, ''));
  const undefinedField = Object.keys(value ?? {}).find((key) => !(key in filter));
  if (undefinedField) throw new InvalidInputError(undefinedField, 'is undefined. Set it to a value, or omit it.');
  if (Object.keys(filter).length > 0) return filter;
  throw new InvalidInputError('filter', `is empty. Set at least one of: ${Object.keys(FILTER_FIELDS).join(', ')}.`);
}

export function createTaskMatcher(filter: ParsedFilter): (task: TaskSummary) => boolean {
  const { status, type, refId, refTable, group, from, to, fingerprint } = filter;
  const text = filter.error?.toLowerCase();
  return (task) =>
    (!status || status.includes(task.status)) &&
    (!type || task.type === type) &&
    (!refId || task.ref?.id === refId) &&
    (!refTable || task.ref?.table === refTable) &&
    (!group || task.group === group) &&
    (!from || (task.finishedAt ?? task.createdAt) >= from) &&
    (!to || (task.finishedAt ?? task.createdAt) < to) &&
    (!text || (task.errorMessage ?? '').toLowerCase().includes(text)) &&
    (!fingerprint || getFingerprint(getErrorPattern(task.errorMessage)) === fingerprint);
}
