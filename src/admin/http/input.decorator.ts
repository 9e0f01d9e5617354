import { createParamDecorator, type ExecutionContext, type Type } from '@nestjs/common';
import { ValidateBy, validateSync } from 'class-validator';
import { InvalidInputError } from '../../core/errors.js';
import { parseUnknown, objectOf, createInvalidInputError, type Parser } from '../../core/validation/parsers.js';
import { documentInput, type DocumentedField, type FieldSchema } from './openapi.js';

const FIELDS = Symbol('fields');

const getFields = (prototype: object): DocumentedField[] => Reflect.getMetadata(FIELDS, prototype) ?? [];

/** Declares a field of a DTO. `parse` is the parser that the service uses, so both accept the same values. */
export function Field(parse: Parser<unknown>, schema: FieldSchema, { required = false } = {}): PropertyDecorator {
  return (prototype, key) => {
    const name = String(key);
    const getProblem = (value: unknown): string | undefined => {
      if (value === undefined) return required ? 'is required.' : undefined;
      try {
        return void parse(value, name);
      } catch (error) {
        if (error instanceof InvalidInputError) return error.problem;
        throw error;
      }
    };
    const validate = (value: unknown): boolean => getProblem(value) === undefined;
    ValidateBy({ name: 'field', validator: { validate, defaultMessage: (args) => getProblem(args?.value)! } })(
      prototype,
      key,
    );
    Reflect.defineMetadata(FIELDS, [...getFields(prototype), { name, required, schema }], prototype);
  };
}

interface Request {
  query: Record<string, unknown>;
  body?: unknown;
}

/** Drops empty values, because an HTML form also submits the fields that were left blank. */
const readQuery = ({ query }: Request): unknown =>
  Object.fromEntries(Object.entries(query).filter(([, value]) => value !== ''));

function readBody({ query, body = {} }: Request): unknown {
  // Ignoring a condition in the query string would apply a bulk action to more tasks than intended.
  const [queryKey] = Object.keys(query);
  if (queryKey !== undefined)
    throw new InvalidInputError(queryKey, 'is in the query string. Send it in the JSON body.');
  const isObject = typeof body === 'object' && body !== null && !Array.isArray(body);
  // JSON that is sent form-encoded, as by `curl -d`, is parsed as a single key that starts with a brace.
  if (isObject && !Object.keys(body)[0]?.startsWith('{')) return body;
  throw createInvalidInputError('body', 'a JSON object, sent with "Content-Type: application/json"', body);
}

/**
 * Replaces `@Query()` and `@Body()`, from whose values a global `ValidationPipe({ whitelist: true })` strips unknown
 * keys. A misspelt condition would then be dropped, and a bulk action would match too many tasks.
 */
export function Input(location: 'query' | 'body', dto: Type<object>): ParameterDecorator {
  const fields = getFields(dto.prototype as object);
  const parseKnownFields = objectOf(Object.fromEntries(fields.map(({ name }) => [name, parseUnknown])));

  const createDecorator = createParamDecorator((_data: unknown, context: ExecutionContext) => {
    const input = parseKnownFields(
      (location === 'query' ? readQuery : readBody)(context.switchToHttp().getRequest()),
      '',
    );
    const [error] = validateSync(Object.assign(new dto(), input));
    if (error) throw new InvalidInputError(error.property, error.constraints!.field!);
    return input;
  });
  return (prototype, method, index) => {
    documentInput(Reflect.get(prototype, method!) as object, location, fields);
    createDecorator()(prototype, method, index);
  };
}

/** Provides the `AuditOptions` from `request.user`, which Passport and most guards set. */
export const Audit = createParamDecorator((_data: unknown, context: ExecutionContext) => ({
  user: context.switchToHttp().getRequest<{ user?: unknown }>().user,
}));
