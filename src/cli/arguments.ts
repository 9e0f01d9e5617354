import { accessSync, constants, statSync } from 'node:fs';
import type { Command } from 'commander';
import { InvalidInputError } from '../core/errors.js';
import { createUsageError } from './cli-error.js';

/** Parses a list option, which may be comma-separated, repeated, or both. */
export const appendListValue = (value: string, previous?: string): string =>
  previous ? `${previous},${value}` : value;

/** Rejects a repeated single-value option, for which Commander would silently keep only the last value. */
export function rejectRepeatedOptions(command: Command): void {
  for (const option of command.options) {
    if (!option.required || option.parseArg === appendListValue) continue;
    let occurrenceCount = 0;
    command.on(`option:${option.name()}`, () => {
      if (++occurrenceCount > 1) throw new InvalidInputError(option.long!, 'is repeated. It takes one value.');
    });
  }
  command.commands.forEach(rejectRepeatedOptions);
}

/** Splits `table:id` at the first colon, because the id may contain colons. */
export function parseRefOption(ref: string): { table?: string; id: string } {
  const colonIndex = ref.indexOf(':');
  if (colonIndex < 0) return { id: ref.trim() };
  const table = ref.slice(0, colonIndex).trim();
  // An empty table, as from "$TABLE:7" with an unset variable, must not widen an action to every table.
  if (!table)
    throw new InvalidInputError(
      '--ref',
      `has no table before its colon in "${ref}". Expected table:id, such as order:1042.`,
    );
  return { table, id: ref.slice(colonIndex + 1).trim() };
}

/** Returns true for anything but a directory, so that a pipe such as a shell's `<(...)` is accepted. */
export function isFile(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() === false;
}

export function assertReadableFile(path: string): void {
  if (!isFile(path)) throw createUsageError(`There is no file ${JSON.stringify(path)}.`);
  try {
    accessSync(path, constants.R_OK);
  } catch {
    throw createUsageError(`The file ${JSON.stringify(path)} is not readable. Check its permissions.`);
  }
}
