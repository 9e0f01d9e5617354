import { type Duration, durationOf, parseDuration } from './validation/duration.js';
import { objectOf, type Parser } from './validation/parsers.js';

/**
 * The delay before a retry: a fixed duration, an exponential backoff with jitter from `initial` to `max`, or a function
 * of the number of the attempt that failed.
 */
export type Backoff = Duration | { initial?: Duration; max?: Duration } | ((attempt: number) => Duration);

/** Returns the delay in milliseconds after attempt number `attempt`, which starts at 1. */
export type BackoffFunction = (attempt: number) => number;

const DEFAULT_INITIAL_MS = 2_000;
const DEFAULT_MAX_MS = 3_600_000;

export function createExponentialBackoff(initialMs: number, maxMs: number): BackoffFunction {
  return (attempt) => Math.round(Math.min(maxMs, initialMs * 2 ** (attempt - 1) * (0.8 + 0.4 * Math.random())));
}

export const DEFAULT_BACKOFF: BackoffFunction = createExponentialBackoff(DEFAULT_INITIAL_MS, DEFAULT_MAX_MS);

const parseRange = objectOf({ initial: durationOf(1), max: durationOf(1) });

export const parseBackoff: Parser<BackoffFunction> = (value, field) => {
  if (typeof value === 'function') return (attempt) => parseDuration(value(attempt), `The result of ${field}`);
  if (typeof value === 'object') {
    const { initial = DEFAULT_INITIAL_MS, max = Math.max(initial, DEFAULT_MAX_MS) } = parseRange(value, field);
    return createExponentialBackoff(initial, max);
  }
  const delayMs = parseDuration(value, field);
  return () => delayMs;
};
