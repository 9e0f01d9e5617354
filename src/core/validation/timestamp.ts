import { resolveTimeZone } from '../time-zone.js';
import { createInvalidInputError, type Parser } from './parsers.js';

/** The date and time that a string specifies. */
export interface Timestamp {
  wallTime: Temporal.PlainDateTime;
  /** Undefined if the string has neither an offset nor a zone. */
  instant?: Temporal.Instant;
}

type Groups = Partial<Record<string, string>>;

// Temporal's own grammar is not used. It has no RFC 2822 and no "24:00", and it reads second 60 as second 59.
const ISO_8601 =
  /^(?<year>\d{4})-?(?<month>\d\d)-?(?<day>\d\d)(?:T(?<hour>\d\d)(?::?(?<minute>\d\d)(?::?(?<second>\d\d)(?:[.,](?<fraction>\d{1,30}))?)?)?(?<offset>Z|[+-]\d\d(?::?\d\d)?)?)?$/;
const RFC_2822 =
  /^(?:(?<weekday>\w{3}), )?(?<day>\d\d?) (?<monthName>\w{3}) (?<year>\d{2,4}) (?<hour>\d\d):(?<minute>\d\d)(?::(?<second>\d\d))? (?<offset>GMT|[ECMP][SD]T|[Zz]|[+-]\d{4})$/;
const ZONE_ANNOTATION = /^(\d{4}.*)\[([^\]]+)\]$/s;

const WEEKDAYS = ['Mon', 'Tue', 'Wed', 'Thu', 'Fri', 'Sat', 'Sun'];
const MONTHS = ['Jan', 'Feb', 'Mar', 'Apr', 'May', 'Jun', 'Jul', 'Aug', 'Sep', 'Oct', 'Nov', 'Dec'];
const US_OFFSET_HOURS: Record<string, number> = {
  EDT: -4,
  EST: -5,
  CDT: -5,
  CST: -6,
  MDT: -6,
  MST: -7,
  PDT: -7,
  PST: -8,
};
const MAX_OFFSET_MINUTES = 18 * 60;

/** Parses ISO 8601, with an optional `[zone]` suffix, or RFC 2822. */
export const parseTimestamp: Parser<Timestamp> = (value, field) => {
  const trimmed = String(value).trim();
  const [, text = trimmed, zone] = ZONE_ANNOTATION.exec(trimmed) ?? [];
  const groups = (ISO_8601.exec(normalizeIso(text)) ?? RFC_2822.exec(normalizeRfc(text)))?.groups;
  try {
    if (groups && (!zone || groups.hour)) {
      const wallTime = toWallTime(groups);
      return { wallTime, instant: toInstant(wallTime, groups.offset, zone) };
    }
  } catch {
    // A value is out of range. The error below names the field, which Temporal's RangeError does not.
  }
  const expected = zone
    ? 'a real date and time with the offset that its zone has then, such as "2030-10-27T02:30+01:00[Europe/Berlin]"'
    : 'a real date and time, year first, such as "2030-01-13T09:00:00Z"';
  throw createInvalidInputError(field, expected, value);
};

/** Accepts lower case, "UTC" or "GMT", and the spaces that SQL clients write for the "T" and before the offset. */
function normalizeIso(text: string): string {
  return text
    .toUpperCase()
    .replace(/(?:UTC|GMT)$/, 'Z')
    .replace(/\s*(?:UTC|GMT)?(?=[+Z-])/g, '')
    .replace(/\s+/, 'T');
}

/** Removes comments, such as "(KST)", and repeated whitespace. */
function normalizeRfc(text: string): string {
  return text.replace(/(?:\([^()]*\)|\s)+/g, ' ').trim();
}

function toWallTime(groups: Groups): Temporal.PlainDateTime {
  const { year = '', month, monthName = '', day, weekday, hour = 0, minute = 0, second = 0, fraction = '' } = groups;
  // A two-digit year of RFC 2822 is in the range 1961 to 2060.
  const century = year.length > 2 ? 0 : Number(year) > 60 ? 1900 : 2000;
  const date = new Temporal.PlainDate(
    century + Number(year),
    Number(month ?? MONTHS.indexOf(monthName) + 1),
    Number(day),
  );
  const time = [hour, minute, second, fraction.padEnd(3, '0').slice(0, 3)].map(Number);
  const isEndOfDay = time.join() === '24,0,0,0';
  const wallTime = isEndOfDay
    ? date.add({ days: 1 }).toPlainDateTime()
    : date.toPlainDateTime(new Temporal.PlainTime(...time));
  if (weekday && weekday !== WEEKDAYS[wallTime.dayOfWeek - 1]) throw new RangeError(`The date is not a ${weekday}.`);
  return wallTime;
}

function toInstant(wallTime: Temporal.PlainDateTime, offset = '', zone = ''): Temporal.Instant | undefined {
  if (zone) {
    // Temporal rejects an offset that the zone does not have at that time, and an ambiguous time without an offset.
    const text = `${wallTime.toString()}${offset}[${resolveTimeZone(zone)}]`;
    return Temporal.ZonedDateTime.from(text, { disambiguation: 'reject' }).toInstant();
  }
  if (!offset) return undefined;
  const [, sign = '+', hours = US_OFFSET_HOURS[offset] ?? 0, minutes = 0] = /([+-])(\d\d):?(\d\d)?/.exec(offset) ?? [];
  const offsetMinutes = (sign === '-' ? -1 : 1) * (Number(hours) * 60 + Number(minutes));
  if (Math.abs(offsetMinutes) > MAX_OFFSET_MINUTES) throw new RangeError(`The offset ${offset} exceeds 18 hours.`);
  return wallTime.toZonedDateTime('UTC').toInstant().subtract({ minutes: offsetMinutes });
}
