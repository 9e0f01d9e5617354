import { TaskQueueError } from '../../core/errors.js';

export const ERROR_CODES = {
  lockTimeout: 24,
  maxTimeExpired: 50,
  writeConflict: 112,
  conversionFailure: 241,
  noSuchTransaction: 251,
  lifetimeExceeded: 290,
  duplicateKey: 11000,
} as const;

export const STANDALONE_MESSAGE =
  'MongoDB is a standalone server, which has no transactions. Start it with --replSet and run rs.initiate(); one member is enough. Or give handlers transactional: false, and they run at least once.';

const TRANSIENT_LABELS = ['TransientTransactionError', 'UnknownTransactionCommitResult', 'RetryableWriteError'];

// The server does not always put a transient label on a failed command, and never on an entry of `writeErrors`.
const CONFLICT_CODES = [ERROR_CODES.writeConflict, ERROR_CODES.noSuchTransaction, ERROR_CODES.lockTimeout];
/** The server killed the session, the cursor or the operation. */
const KILLED_CODES = [43, 175, 237, 246, 262, 11601];
/** The server is shutting down, or is no longer the primary. */
const FAILOVER_CODES = [91, 189, 10107, 11600, 11602, 13435, 13436];

/** Errors are identified by their fields, because `instanceof` fails if the app has another copy of the driver. */
interface DriverError {
  name?: string;
  code?: unknown;
  errorLabels?: string[];
  writeErrors?: unknown[];
  result?: { getWriteConcernError?(): { code?: number } | undefined };
  /** A bulk write wraps the error that stopped it. */
  errorResponse?: { name?: string };
}

const toDriverError = (error: unknown): DriverError => Object(error) as DriverError;

function hasName(error: unknown, pattern: RegExp): boolean {
  const { name, errorResponse } = toDriverError(error);
  return pattern.test(`${name} ${errorResponse?.name}`);
}

export function hasCode(error: unknown, ...codes: number[]): boolean {
  const { code, result } = toDriverError(error);
  // If a bulk write fails with a write concern error, such as a timeout, driver 6.4 has the code only in `result`.
  return codes.includes(Number(code ?? result?.getWriteConcernError?.()?.code));
}

/** Whether every write that failed in an unordered bulk write failed on a duplicate key. */
export function hasOnlyDuplicateKeys(error: unknown): boolean {
  const { writeErrors = [] } = toDriverError(error);
  return [error, ...writeErrors].every((each) => hasCode(each, ERROR_CODES.duplicateKey));
}

export const isServerSelectionError = (error: unknown): boolean => hasName(error, /MongoServerSelectionError/);

/** Whether the transaction that failed with `error` may succeed if it runs again. */
export function isTransient(error: unknown): boolean {
  const { errorLabels = [], code } = toDriverError(error);
  return (
    errorLabels.some((label) => TRANSIENT_LABELS.includes(label)) ||
    hasCode(error, ...CONFLICT_CODES, ...KILLED_CODES, ...FAILOVER_CODES) ||
    code === 'STORE_TIMEOUT' ||
    isServerSelectionError(error) ||
    hasName(error, /Mongo(Network|PoolCleared|WaitQueueTimeout|ServerClosed)|PoolClearedOnNetworkError/)
  );
}

export function createTimeoutError(timeoutMs: number): TaskQueueError {
  return new TaskQueueError('STORE_TIMEOUT', `MongoDB did not respond within ${timeoutMs} ms.`);
}

/** Rejects after `timeoutMs`. `work` is not cancelled and may still take effect, which every operation tolerates. */
export function withTimeout<T>(timeoutMs: number, work: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(createTimeoutError(timeoutMs)), timeoutMs);
    void work.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}
