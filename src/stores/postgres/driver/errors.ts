/** Returns the SQLSTATE of an error that the server sent. A socket error has a `code` too, but no `severity`. */
export function getSqlState(error: unknown): string | undefined {
  const { code, severity } = Object(error) as { code?: string; severity?: string };
  return severity === undefined ? undefined : code;
}

/** The server, or a pooler in front of it, is closing the session. */
export function isSessionEnd(error: unknown): boolean {
  const state = getSqlState(error);
  if (state === undefined) return false;
  return /^(?:0800|57P|25P0[34])/.test(state) || ['FATAL', 'PANIC'].includes((error as { severity: string }).severity);
}

/** The server rejected the statement and the session continues, so the statement certainly changed nothing. */
export function isStatementError(error: unknown): boolean {
  return getSqlState(error) !== undefined && !isSessionEnd(error);
}

/** Matches `idle_in_transaction_session_timeout` and `transaction_timeout`, which would recur on every attempt. */
export function isTransactionTimeout(error: unknown): boolean {
  const state = getSqlState(error);
  return state === '25P03' || state === '25P04';
}

/** Matches a serialization failure and a deadlock. */
export function isConflict(error: unknown): boolean {
  const state = getSqlState(error);
  return state === '40001' || state === '40P01';
}

export const QUERY_CANCELED = '57014';
export const NOT_NULL_VIOLATION = '23502';
export const UNIQUE_VIOLATION = '23505';
export const TRANSACTION_IS_ABORTED = '25P02';
