import { TaskQueueError } from '../../../core/errors.js';
import { noop } from '../../../core/noop.js';
import type { Database } from '../database.js';
import { ERROR_CODES, hasCode } from '../errors.js';

const DEFAULT_LIMIT_SECONDS = 60;

/** Returns the server's default if the database user may not read server parameters. */
export async function readLifetimeLimitSeconds(db: Database): Promise<number> {
  const reply = await db.runCommand({ getParameter: 1, transactionLifetimeLimitSeconds: 1 }).catch(noop);
  return Number(reply?.transactionLifetimeLimitSeconds ?? DEFAULT_LIMIT_SECONDS);
}

/** For a transaction that the server has aborted, returns an error if its `ageMs` was the reason. */
export async function detectLifetimeError(db: Database, ageMs: number, cause: unknown): Promise<Error | undefined> {
  const limitSeconds = await readLifetimeLimitSeconds(db);
  if (ageMs < limitSeconds * 1000 && !hasCode(cause, ERROR_CODES.lifetimeExceeded)) return undefined;
  return new TaskQueueError(
    'TRANSACTION_ABORTED',
    `MongoDB aborted the task's transaction, which was open for longer than the server's transactionLifetimeLimitSeconds (${limitSeconds} s). Do the slow work before the first use of task.session, or give the handler transactional: false.`,
    { cause },
  );
}
