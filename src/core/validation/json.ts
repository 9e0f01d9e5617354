import { types } from 'node:util';
import { InvalidInputError } from '../errors.js';
import { LIMITS } from '../limits.js';
import type { Parser } from './parsers.js';

interface JsonViolation {
  path: string;
  problem: string;
}

/** Returns one line of JSON. Rejects, with its path, a value that `JSON.stringify` would drop or change. */
export const serializeJson: Parser<string> = (value, field) => {
  if (value === undefined) return 'null';
  remainingBytes = LIMITS.jsonBytes;
  const violation = findViolation(value, []);
  if (violation)
    throw new InvalidInputError(violation === TOO_LARGE ? field : field + violation.path, violation.problem);
  const text = JSON.stringify(value);
  if (text.length * 3 > LIMITS.jsonBytes && Buffer.byteLength(text) > LIMITS.jsonBytes) {
    throw new InvalidInputError(field, TOO_LARGE.problem);
  }
  return text;
};

const TOO_LARGE: JsonViolation = {
  path: '',
  problem: `is larger than ${LIMITS.jsonBytes} bytes as JSON. Store the data elsewhere and pass its id.`,
};

/** Each visited value subtracts a lower bound of its size, so an oversized value is never serialized. */
let remainingBytes = 0;

function findViolation(value: unknown, ancestors: object[]): JsonViolation | undefined {
  remainingBytes -= typeof value === 'string' ? value.length + 1 : 1;
  if (remainingBytes < 0) return TOO_LARGE;
  switch (typeof value) {
    case 'string':
    case 'boolean':
      return undefined;
    case 'number':
      return Number.isFinite(value) ? undefined : createUnsupportedValue(String(value), 'a finite number or null');
    case 'object':
      return value === null ? undefined : findViolationInObject(value, ancestors);
    case 'bigint':
      return createUnsupportedValue('a BigInt', 'a string');
    case 'undefined':
      return createUnsupportedValue('undefined', 'null');
    default:
      return createUnsupportedValue(`a ${typeof value}`, 'plain data');
  }
}

function findViolationInObject(value: object, ancestors: object[]): JsonViolation | undefined {
  if (ancestors.includes(value)) return { path: '', problem: 'is a circular reference. Remove the cycle.' };
  if (ancestors.length >= LIMITS.jsonDepth) {
    return { path: '', problem: `is nested deeper than ${LIMITS.jsonDepth} levels. Flatten it.` };
  }
  ancestors.push(value);
  const violation = Array.isArray(value)
    ? findViolationInItems(value, ancestors)
    : findViolationInFields(value, ancestors);
  ancestors.pop();
  return violation;
}

function findViolationInItems(items: unknown[], ancestors: object[]): JsonViolation | undefined {
  for (let index = 0; index < items.length; index++) {
    const violation = findViolation(items[index], ancestors);
    if (violation) return prependPath(`[${index}]`, violation);
  }
  return undefined;
}

function findViolationInFields(value: object, ancestors: object[]): JsonViolation | undefined {
  const record = value as Record<string, unknown>;
  if (typeof record.toJSON === 'function') {
    if (types.isDate(value))
      return Number.isNaN(value.getTime()) ? createUnsupportedValue('an invalid Date', 'a valid one') : undefined;
    if (ArrayBuffer.isView(value)) return createUnsupportedValue('binary data', 'a base64 string');
    return findViolation(record.toJSON(), ancestors);
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) {
    const kind = Object.prototype.toString.call(value).slice(8, -1);
    if (kind !== 'Object') return createUnsupportedValue(`of type ${kind}`, 'a plain object, an array or a string');
  }
  for (const key of Object.keys(record)) {
    // JSON omits an undefined property, which the handler then also reads as undefined.
    if (record[key] === undefined) continue;
    remainingBytes -= key.length;
    const violation = findViolation(record[key], ancestors);
    if (violation) return prependPath(`.${key.slice(0, 80)}`, violation);
  }
  return undefined;
}

function prependPath(segment: string, violation: JsonViolation): JsonViolation {
  return violation === TOO_LARGE ? violation : { path: segment + violation.path, problem: violation.problem };
}

function createUnsupportedValue(description: string, replacement: string): JsonViolation {
  return { path: '', problem: `is ${description}, which JSON cannot represent. Pass ${replacement}.` };
}
