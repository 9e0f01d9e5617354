import { LIMITS } from '../limits.js';
import { parseCron } from '../cron.js';
import type { ScheduleDefinition } from '../store/schedule.store.js';
import { parseTimeZone } from '../time-zone.js';
import { serializeJson } from './json.js';
import { integerOf, oneOf, parseKey, type Parser } from './parsers.js';

/** The options of a recurring task. Each time that `cron` matches is an occurrence, and gets one task. */
export interface ScheduleOptions<P = unknown> {
  /** A cron expression of five fields, or six with seconds first. */
  cron: string;
  /** An IANA time zone. Default `'UTC'`. */
  timeZone?: string;
  payload?: P;
  /** After missed occurrences, `'once'` (default) runs the latest. `'skip'` runs it only if it is at most a minute late. */
  missed?: 'once' | 'skip';
  priority?: number;
  group?: string | number;
}

export const parsePriority: Parser<number> = integerOf(-LIMITS.priority, LIMITS.priority);
export const parseRetries: Parser<number> = integerOf(0, LIMITS.retries);

export const SCHEDULE_FIELDS = {
  cron: parseCron,
  timeZone: parseTimeZone,
  payload: serializeJson,
  missed: oneOf('once', 'skip'),
  priority: parsePriority,
  group: parseKey,
};

export type ScheduleFields = Pick<ScheduleDefinition, 'cron'> & Partial<Omit<ScheduleDefinition, 'name' | 'type'>>;

export function defineSchedule(name: string, type: string, fields: ScheduleFields): ScheduleDefinition {
  const { cron, timeZone = 'UTC', payload = 'null', missed = 'once', priority = 0, group = null } = fields;
  return { name, type, cron, timeZone, payload, missed, priority, group };
}
