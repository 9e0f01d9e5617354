import { createInvalidInputError, type Parser } from './validation/parsers.js';

/** The keys are valid names in lower case, so the size is bounded. */
const zoneIdsByName = new Map<string, string>();

/**
 * Returns the id that `Temporal` has for the zone `name`, or throws a RangeError. The name goes through `Intl`, because
 * stored schedules may use one of its aliases, such as "PST", that `Temporal` rejects.
 */
export function resolveTimeZone(name: string): string {
  return zoneIdsByName.getOrInsertComputed(name.toLowerCase(), () => {
    const { timeZone } = new Intl.DateTimeFormat('en', { timeZone: name }).resolvedOptions();
    return new Temporal.ZonedDateTime(0n, timeZone).timeZoneId;
  });
}

/** Returns the name as it was written, without surrounding whitespace. */
export const parseTimeZone: Parser<string> = (value, field) => {
  const name = typeof value === 'string' ? value.trim() : '';
  try {
    resolveTimeZone(name);
    return name;
  } catch {
    throw createInvalidInputError(field, 'an IANA time zone such as "Europe/Berlin" or "UTC"', value);
  }
};

/**
 * Returns the earliest and latest interpretation of a wall-clock time. They differ if a change of the zone's offset
 * repeats that time, or skips it.
 */
export function resolveWallTime(
  wallTime: Temporal.PlainDateTime,
  zoneId: string,
): { earlier: Temporal.ZonedDateTime; later: Temporal.ZonedDateTime; isSkipped: boolean } {
  const earlier = wallTime.toZonedDateTime(zoneId, { disambiguation: 'earlier' });
  const later = wallTime.toZonedDateTime(zoneId, { disambiguation: 'later' });
  return { earlier, later, isSkipped: earlier.offsetNanoseconds < later.offsetNanoseconds };
}
