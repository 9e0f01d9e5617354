import ms, { type StringValue } from 'ms';
import { LIMITS } from '../limits.js';
import { createInvalidInputError, type Parser } from './parsers.js';

/** Milliseconds, or a string such as `'30s'`, `'1.5h'` or `'7 days'`. */
export type Duration = number | string;

export function durationOf(minMs: number): Parser<number> {
  const lowerBound = minMs > 0 ? `, at least ${minMs} ms and` : ', not negative and';
  return (value, field) => {
    const parsed = typeof value === 'string' && value.trim() ? ms(value.trim() as StringValue) : value;
    if (typeof parsed === 'number' && parsed >= minMs && parsed <= LIMITS.durationMs) return Math.ceil(parsed);
    throw createInvalidInputError(
      field,
      `milliseconds or one amount with a unit, such as "30s" or "90m"${lowerBound} at most 100 years`,
      value,
    );
  };
}

export const parseDuration: Parser<number> = durationOf(0);
