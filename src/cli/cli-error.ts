import { CommanderError } from 'commander';
import { describeError } from '../core/error-text.js';
import { TaskQueueError, type TaskQueueErrorCode } from '../core/errors.js';
import { printDiagnostic } from './output.js';

export const EXIT_CODES = { ok: 0, rejected: 1, usage: 2, database: 3 } as const;

/** Ends the command with `exitCode`. An empty `message` is not printed. */
export class CliError extends Error {
  constructor(
    readonly exitCode: number,
    message: string = '',
  ) {
    super(message);
  }
}

export function createUsageError(message: string): CliError {
  return new CliError(EXIT_CODES.usage, message);
}

const EXIT_BY_CODE: Partial<Record<TaskQueueErrorCode, number>> = {
  INVALID_INPUT: EXIT_CODES.usage,
  INVALID_CONFIGURATION: EXIT_CODES.usage,
  TASK_NOT_FOUND: EXIT_CODES.rejected,
  SCHEDULE_NOT_FOUND: EXIT_CODES.rejected,
  WRONG_STATE: EXIT_CODES.rejected,
};

/** Prints an error, and returns its exit code. */
export function reportError(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT_CODES.ok : EXIT_CODES.usage;
  if (error instanceof CliError) {
    if (error.message) printDiagnostic(`error: ${error.message}`);
    return error.exitCode;
  }
  printDiagnostic(`error: ${describeError(error).error}`);
  return (error instanceof TaskQueueError && EXIT_BY_CODE[error.code]) || EXIT_CODES.database;
}
