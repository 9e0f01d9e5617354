import { types } from 'node:util';
import { InvalidInputError } from '../errors.js';
import { parseTimeZone, resolveTimeZone, resolveWallTime } from '../time-zone.js';
import { createInvalidInputError, objectOf, parseName, type Parser } from './parsers.js';
import { parseTimestamp } from './timestamp.js';

/** A `Temporal.Instant` or `Temporal.ZonedDateTime`. The type is structural, so an app needs no Temporal typings. */
interface TemporalInstant {
  readonly epochMilliseconds: number;
  readonly [Symbol.toStringTag]: 'Temporal.Instant' | 'Temporal.ZonedDateTime';
}

/**
 * A point in time: a `Date`, a `Temporal.Instant` or `Temporal.ZonedDateTime`, a string with an offset such as
 * `'2030-01-13T09:00+09:00'`, or a wall-clock time in an IANA time zone.
 */
export type Instant = Date | TemporalInstant | string | { local: string; timeZone: string };

const MAX_EPOCH_MS = Date.UTC(9999, 11, 31);

const parseLocalTime = objectOf({ local: parseName, timeZone: parseTimeZone }, ['local', 'timeZone']);

export const parseInstant: Parser<Date> = (value, field) => {
  const epochMs = toEpochMs(value, field);
  if (epochMs >= 0 && epochMs <= MAX_EPOCH_MS) return new Date(epochMs);
  throw createInvalidInputError(field, 'a valid date in the years 1970 to 9999', value);
};

function toEpochMs(value: unknown, field: string): number {
  if (types.isDate(value)) return value.getTime();
  if (typeof value === 'string') return resolveString(parseName(value.trim(), field), field);
  if (isTemporalInstant(value)) return value.epochMilliseconds;
  // An object with toJSON is from a date library, and its private fields must not be reported as misspelled options.
  if (typeof value === 'object' && value !== null && !('toJSON' in value)) {
    return resolveLocalTime(parseLocalTime(value, field), field);
  }
  const expected = 'a Date, a Temporal.Instant or ZonedDateTime, a string with an offset, or { local, timeZone }';
  throw createInvalidInputError(field, expected, value);
}

/** Unlike `instanceof`, the tag also matches an object from another realm, such as a Jest sandbox. */
function isTemporalInstant(value: unknown): value is TemporalInstant {
  return /^\[object Temporal\.(?:Instant|ZonedDateTime)\]$/.test(Object.prototype.toString.call(value));
}

function resolveString(text: string, field: string): number {
  const { instant } = parseTimestamp(text, field);
  if (instant) return instant.epochMilliseconds;
  const problem = `is ambiguous: ${JSON.stringify(text)} has no offset. Add one, such as "Z" or "+09:00", or pass { local, timeZone }.`;
  throw new InvalidInputError(field, problem);
}

function resolveLocalTime({ local, timeZone }: { local: string; timeZone: string }, field: string): number {
  const { wallTime, instant } = parseTimestamp(local, `${field}.local`);
  if (instant) throw createInvalidInputError(`${field}.local`, 'a time without an offset, which timeZone sets', local);
  const { earlier, later, isSkipped } = resolveWallTime(wallTime, resolveTimeZone(timeZone));
  if (earlier.equals(later)) return earlier.epochMilliseconds;
  const cause = isSkipped ? 'is skipped when the clocks go forward' : 'occurs twice when the clocks go back';
  const choices = [earlier, later].map((time) => `"${time.toString({ timeZoneName: 'never' })}"`).join(' or ');
  throw new InvalidInputError(field, `is ambiguous: in ${timeZone}, "${local}" ${cause}. Pass ${choices}.`);
}
