import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import { InvalidInputError, TaskQueueError } from '../core/errors.js';
import {
  parseUnknown,
  objectOf,
  createInvalidInputError,
  listOf,
  parseBoolean,
  parseName,
  type Parser,
} from '../core/validation/parsers.js';
import { parseRedaction, type Redaction, type Redactor } from './redact.js';

export interface TaskQueueAdminOptions {
  /** At least one guard is required. They run on every data route, after the app's global guards. */
  guards: Array<Type<CanActivate> | CanActivate>;
  /** The modules that provide what the guards inject. */
  imports?: ModuleMetadata['imports'];
  /** @default 'admin/tasks' */
  path?: string;
  /** Rejects every write with status 403. */
  readOnly?: boolean;
  /** Hides parts of payloads, results and progress values from the API and the dashboard. */
  redact?: Redaction;
  /** Other origins whose pages may write, such as `'https://ops.example.com'`. */
  trustedOrigins?: string[];
}

export interface AdminSettings extends Required<Omit<TaskQueueAdminOptions, 'redact'>> {
  redact: Redactor;
}

const MAX_LIST_LENGTH = 1_000;

const parseGuard: Parser<Type<CanActivate> | CanActivate> = (value, field) => {
  if (typeof value === 'function' || typeof (value as CanActivate | null)?.canActivate === 'function') {
    return value as CanActivate;
  }
  throw createInvalidInputError(field, 'a guard class, or an object with canActivate()', value);
};

const parseOrigin: Parser<string> = (value, field) => {
  const origin = URL.parse(parseName(value, field))?.origin ?? 'null';
  if (origin === 'null') throw createInvalidInputError(field, 'an origin such as "https://ops.example.com"', value);
  return origin;
};

const parseOptions = objectOf({
  guards: listOf(parseGuard, MAX_LIST_LENGTH),
  imports: listOf(parseUnknown, MAX_LIST_LENGTH) as Parser<AdminSettings['imports']>,
  path: parseName,
  readOnly: parseBoolean,
  redact: parseRedaction,
  trustedOrigins: listOf(parseOrigin, MAX_LIST_LENGTH),
});

export function parseAdminOptions(options: TaskQueueAdminOptions | undefined): AdminSettings {
  try {
    const { guards = [], ...rest } = parseOptions(options ?? {}, '');
    if (guards.length === 0) {
      throw new InvalidInputError(
        'guards',
        'needs at least one guard, because these routes can read and change every task.',
      );
    }
    const redact: Redactor = (value) => value;
    return { guards, imports: [], path: 'admin/tasks', readOnly: false, redact, trustedOrigins: [], ...rest };
  } catch (error) {
    if (!(error instanceof InvalidInputError)) throw error;
    throw new TaskQueueError('INVALID_CONFIGURATION', `TaskQueueAdminModule.register(): ${error.message}`);
  }
}
