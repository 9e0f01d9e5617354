import type { ValidationError } from 'class-validator';
import { InvalidInputError, TaskQueueError } from '../core/errors.js';
import { createInvalidInputError, type Parser } from '../core/validation/parsers.js';

interface Issue {
  readonly message: string;
  readonly path?: ReadonlyArray<PropertyKey | { readonly key: PropertyKey }> | undefined;
}
type ValidationResult<T> = { readonly value: T; readonly issues?: undefined } | { readonly issues: readonly Issue[] };

/** The part of the Standard Schema interface that the queue uses. Zod, Valibot and ArkType implement it. */
export interface StandardSchema<T = unknown> {
  readonly '~standard': { readonly validate: (value: unknown) => ValidationResult<T> | Promise<ValidationResult<T>> };
}

export type Dto<T = unknown> = new (...args: never[]) => T;
export type PayloadSchema<T = unknown> = Dto<T> | StandardSchema<T>;

/** Validates a payload that was parsed from JSON, and returns the handler's argument. */
export type PayloadValidator = (payload: unknown) => Promise<unknown>;

const MAX_ISSUES = 5;

export const parsePayloadSchema: Parser<PayloadValidator> = (value, field) => {
  if ('~standard' in Object(value)) return (payload) => validateWithSchema(value as StandardSchema, payload);
  if (typeof value === 'function') return (payload) => validateWithDto(value as Dto<object>, payload);
  throw createInvalidInputError(field, 'a class-validator DTO class or a Standard Schema', value);
};

async function validateWithSchema(schema: StandardSchema, payload: unknown): Promise<unknown> {
  const result = await schema['~standard'].validate(payload);
  if (result.issues) throw createPayloadError(result.issues);
  return result.value;
}

let dtoLibraries: Promise<[typeof import('class-transformer'), typeof import('class-validator')]> | undefined;

async function validateWithDto(dto: Dto<object>, payload: unknown): Promise<unknown> {
  if (typeof payload !== 'object' || payload === null || Array.isArray(payload)) {
    const received = Array.isArray(payload) ? [] : typeof payload;
    throw createInvalidInputError('payload', `an object with the fields of ${dto.name}`, received);
  }
  const [{ plainToInstance }, { validate }] = await (dtoLibraries ??= loadDtoLibraries());
  const instance = plainToInstance(dto as new () => object, payload);
  const errors = await validate(instance, { forbidUnknownValues: false });
  if (errors.length > 0) throw createPayloadError(flattenIssues(errors, []));
  return instance;
}

function loadDtoLibraries(): NonNullable<typeof dtoLibraries> {
  return Promise.all([import('class-transformer'), import('class-validator')]).catch((cause: unknown) => {
    const message = 'A payload DTO needs two packages: run "npm install class-validator class-transformer".';
    throw new TaskQueueError('INVALID_CONFIGURATION', message, { cause });
  });
}

function flattenIssues(errors: ValidationError[], parent: string[]): Issue[] {
  return errors.flatMap(({ property, constraints = {}, children = [] }) => {
    const path = [...parent, property];
    return [...Object.values(constraints).map((message) => ({ message, path })), ...flattenIssues(children, path)];
  });
}

function createPayloadError(issues: readonly Issue[]): InvalidInputError {
  const [first, ...others] = issues.slice(0, MAX_ISSUES).map(({ message, path = [] }) => ({
    message,
    field: path.reduce<string>((field, segment) => {
      const key = String(typeof segment === 'object' ? segment.key : segment);
      return /^\d+$/.test(key) ? `${field}[${key}]` : `${field}.${key}`;
    }, 'payload'),
  }));
  const otherMessages = others.map(({ field, message }) => `; ${field}: ${message}`).join('');
  return new InvalidInputError(first?.field ?? 'payload', `is invalid: ${first?.message}${otherMessages}`);
}
