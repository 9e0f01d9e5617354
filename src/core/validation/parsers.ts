import { inspect } from 'node:util';
import { closest, distance } from 'fastest-levenshtein';
import { InvalidInputError } from '../errors.js';
import { LIMITS } from '../limits.js';

/** Validates `value` and returns its normalized form, or throws an `InvalidInputError` that names `field`. */
export type Parser<T> = (value: unknown, field: string) => T;

export function createInvalidInputError(field: string, expected: string, received: unknown): InvalidInputError {
  const formatted = inspect(received, { depth: 0, maxStringLength: 80, maxArrayLength: 5, breakLength: Infinity });
  return new InvalidInputError(field, `must be ${expected}, but is ${formatted.slice(0, 160)}.`);
}

/** Returns a sentence that suggests the closest of the `known` names, or lists them all. */
export function suggestName(word: string, known: readonly string[]): string {
  const normalized = word.slice(0, 64).toLowerCase();
  const lowerCaseNames = known.map((name) => name.toLowerCase());
  const best = closest(normalized, lowerCaseNames);
  const isSimilar = distance(normalized, best) <= Math.max(2, best.length / 3);
  return isSimilar ? `Did you mean "${known[lowerCaseNames.indexOf(best)]}"?` : `Use one of: ${known.join(', ')}.`;
}

type Shape = Record<string, Parser<unknown>>;
type Fields<S extends Shape, R extends keyof S> = { [K in keyof S]?: ReturnType<S[K]> } & {
  [K in R]: ReturnType<S[K]>;
};

/** Parses an options object. Unknown keys are rejected, and `undefined` is absent. `field` is empty at the root. */
export function objectOf<S extends Shape, R extends keyof S & string = never>(
  shape: S,
  required: readonly R[] = [],
): Parser<Fields<S, R>> {
  const parsers = new Map(Object.entries(shape));
  return (value, field) => {
    if (typeof value !== 'object' || value === null || Array.isArray(value)) {
      throw createInvalidInputError(field || 'options', 'an object', value);
    }
    const prefix = field && `${field}.`;
    const parsed: Record<string, unknown> = {};
    for (const key of Object.keys(value)) {
      const parse = parsers.get(key);
      if (!parse)
        throw new InvalidInputError(prefix + key, `is not an option. ${suggestName(key, [...parsers.keys()])}`);
      const input = (value as Record<string, unknown>)[key];
      if (input !== undefined) parsed[key] = parse(input, prefix + key);
    }
    for (const key of required) {
      if (parsed[key] === undefined) throw new InvalidInputError(prefix + key, 'is required.');
    }
    return parsed as Fields<S, R>;
  };
}

/** Also accepts a string of digits, because environment variables are strings. */
export function integerOf(min: number, max: number): Parser<number> {
  return (value, field) => {
    const number = typeof value === 'string' && /^\s*[+-]?\d+\s*$/.test(value) ? Number(value) : value;
    if (typeof number === 'number' && Number.isInteger(number) && number >= min && number <= max) return number;
    throw createInvalidInputError(field, `a whole number from ${min} to ${max}`, value);
  };
}

/** Accepts one of `words` in any letter case. */
export function oneOf<const T extends string>(...words: T[]): Parser<T> {
  return (value, field) => {
    const normalized = typeof value === 'string' ? value.trim().toLowerCase() : undefined;
    const word = words.find((candidate) => candidate.toLowerCase() === normalized);
    if (word === undefined)
      throw createInvalidInputError(field, `one of ${words.map((name) => `"${name}"`).join(', ')}`, value);
    return word;
  };
}

export function listOf<T>(parse: Parser<T>, max: number): Parser<T[]> {
  return (value, field) => {
    if (!Array.isArray(value)) throw createInvalidInputError(field, 'an array', value);
    if (value.length > max) {
      throw new InvalidInputError(field, `has ${value.length} items, and the limit is ${max}. Split it.`);
    }
    return Array.from(value, (item, index) => parse(item, `${field}[${index}]`));
  };
}

export function orFalse<T>(parse: Parser<T>): Parser<T | false> {
  return (value, field) => (value === false ? false : parse(value, field));
}

export function functionOf<F>(): Parser<F> {
  return (value, field) => {
    if (typeof value !== 'function') throw createInvalidInputError(field, 'a function', value);
    return value as F;
  };
}

export const parseUnknown: Parser<unknown> = (value) => value;

export const parseBoolean: Parser<boolean> = (value, field) => {
  if (typeof value !== 'boolean') throw createInvalidInputError(field, 'true or false', value);
  return value;
};

const CONTROL_OR_SURROGATE = /[\p{Cc}\p{Cs}]/u;

/** Parses a name that is stored and compared exactly as given. */
export const parseName: Parser<string> = (value, field) => {
  if (
    typeof value === 'string' &&
    value.length <= LIMITS.nameLength &&
    value.trim() &&
    !CONTROL_OR_SURROGATE.test(value)
  ) {
    return value;
  }
  throw createInvalidInputError(
    field,
    `a string of 1 to ${LIMITS.nameLength} characters, none of them a control character`,
    value,
  );
};

/** Parses a name or an integer, because a key is often a row's id. */
export const parseKey: Parser<string> = (value, field) =>
  parseName(typeof value === 'bigint' || Number.isSafeInteger(value) ? String(value) : value, field);

/** Trims the name, because a type with invisible whitespace would match no handler and its tasks would never run. */
export const parseTrimmedName: Parser<string> = (value, field) => parseName(value, field).trim();

export const parseType: Parser<string> = parseTrimmedName;

export const parseTypes: Parser<string[]> = listOf(parseType, 10_000);

export const parseId: Parser<string> = (value, field) =>
  parseKey(typeof value === 'string' ? value.trim() : value, field);
