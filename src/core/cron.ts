import { type CronExpression, CronExpressionParser } from 'cron-parser';
import { describeError } from './error-text.js';
import { InvalidInputError } from './errors.js';
import { parseTimeZone, resolveTimeZone, resolveWallTime } from './time-zone.js';
import { createInvalidInputError, type Parser } from './validation/parsers.js';

export interface Recurrence {
  cron: string;
  timeZone: string;
}

const DAY_MS = 86_400_000;
/** The number of values in each field of an expression, from the last field to the first. */
const FIELD_SIZES = [7, 12, 31, 24, 60, 60];
const LONG_NAME =
  /\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|january|february|march|april|june|july|august|september|october|november|december)\b/g;

export const parseCron: Parser<string> = (value, field) => {
  const cron = typeof value === 'string' && value.length <= 1_000 ? normalizeCron(value) : '';
  // cron-parser would pad a short expression, and would give "H" a different value in each process.
  if (!/^(?:@\w+|\S+(?: \S+){4,5})$/.test(cron) || /(?<![A-Z])H/.test(cron)) {
    const expected = 'a cron expression of 5 fields, or 6 with seconds first, such as "30 2 * * *"';
    throw createInvalidInputError(field, expected, value);
  }
  for (const [index, part] of cron.split(' ').reverse().entries()) {
    const step = /\/(\d+)/.exec(part)?.[1];
    if (Number(step) > FIELD_SIZES[index]!) {
      const problem = `has a step of ${step} in a field with ${FIELD_SIZES[index]} values: "${cron}". A step does not carry into the next field, so list the times instead.`;
      throw new InvalidInputError(field, problem);
    }
  }
  try {
    iterateWallTimes(cron, Date.now()).next();
  } catch (error) {
    const reason = describeError(error).error;
    throw new InvalidInputError(field, `is not a cron expression that ever fires: "${cron}" (${reason}).`);
  }
  return cron;
};

/**
 * Returns the first occurrence that is later than `after`. cron-parser computes only the wall-clock times. Given a
 * zone, it skips a day or throws at a 30-minute offset change, and its result in a skipped hour depends on `after`.
 */
export function getNextOccurrence({ cron, timeZone }: Recurrence, after: Date): Date {
  const zoneId = resolveTimeZone(parseTimeZone(timeZone, 'timeZone'));
  const afterMs = after.getTime();
  const offsets = [0, -DAY_MS, DAY_MS].map((shiftMs) => toZonedTime(afterMs + shiftMs, zoneId).offsetNanoseconds / 1e6);
  let nextMs = Infinity;
  // Near an offset change, the next occurrence may be the first wall-clock time under the other offset.
  for (const offsetMs of new Set(offsets)) {
    const wallTimes = iterateWallTimes(cron, afterMs + offsetMs);
    const runsEveryHour = wallTimes.fields.hour.values.length === 24;
    for (let isDone = false; !isDone;) {
      const wallTime = toZonedTime(wallTimes.next().getTime(), 'UTC').toPlainDateTime();
      const { earlier, later, isSkipped } = resolveWallTime(wallTime, zoneId);
      // A skipped time moves forward by the length of the gap. A repeated time occurs twice only if `runsEveryHour`.
      const times = isSkipped ? [later] : runsEveryHour ? [earlier, later] : [earlier];
      const candidates = times.map((time) => time.epochMilliseconds).filter((timeMs) => timeMs > afterMs);
      nextMs = Math.min(nextMs, ...candidates);
      isDone = offsetMs !== offsets[0] || (candidates.length > 0 && !isSkipped);
    }
  }
  return new Date(nextMs);
}

/**
 * Returns the last occurrence up to `now`. `first` must be an occurrence. The search window before `now` doubles in
 * each iteration, so that the occurrences of a long outage are not enumerated.
 */
export function getLatestOccurrence(recurrence: Recurrence, first: Date, now: Date): Date {
  if (getNextOccurrence(recurrence, first) > now) return first;
  let latest = first;
  for (let windowMs = 1_000; latest === first; windowMs *= 2) {
    let next = getNextOccurrence(recurrence, new Date(Math.max(first.getTime(), now.getTime() - windowMs)));
    for (; next <= now; next = getNextOccurrence(recurrence, next)) latest = next;
  }
  return latest;
}

/** Returns the canonical spelling of an expression, which cron-parser accepts. */
function normalizeCron(text: string): string {
  const cron = text
    .trim()
    .toLowerCase()
    .replace(/\s+/g, ' ')
    .replace(/ ?([,/-]) ?/g, '$1')
    .replace(LONG_NAME, (name) => name.slice(0, 3));
  return cron.startsWith('@') ? cron : cron.toUpperCase();
}

/** `afterWallMs` and the results are wall-clock times that are encoded as if they were UTC. */
function iterateWallTimes(cron: string, afterWallMs: number): CronExpression {
  return CronExpressionParser.parse(cron, { tz: 'UTC', currentDate: new Date(afterWallMs) });
}

function toZonedTime(epochMs: number, zoneId: string): Temporal.ZonedDateTime {
  return Temporal.Instant.fromEpochMilliseconds(epochMs).toZonedDateTimeISO(zoneId);
}
