import type { Claim } from './claim.js';

export const ISOLATION_LEVELS = ['READ UNCOMMITTED', 'READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'] as const;
export type Isolation = (typeof ISOLATION_LEVELS)[number];

/**
 * A worker may commit for this long after the store last confirmed its claim. A fence is kept for much longer, so a
 * worker that stays frozen until its fence is pruned can no longer commit.
 */
export const COMMIT_WINDOW_MS = 86_400_000;
export const FENCE_LIFETIME_MS = 7 * COMMIT_WINDOW_MS;

export interface TransactionSpec {
  worker: string;
  /** One claim, or the claims of a batch. */
  claims: readonly Claim[];
  /** If false, there is no transaction, and `commit` and `rollback` only end the attempt's use of the database. */
  transactional: boolean;
  isolation?: Isolation;
}

/** An attempt's business transaction. It begins with its first statement, and rejects statements once it has ended. */
export interface TaskTransaction {
  /** The value of `task.manager` or `task.session`. */
  readonly handle: unknown;

  /** Whether any statement was sent to the database. */
  readonly begun: boolean;

  /**
   * Inserts each claim's outcome with its result, and commits. Rejects if a claim already has an outcome, or if the
   * database's clock is past `notAfter`. Sends nothing if the transaction has not begun.
   */
  commit(results: ReadonlyArray<string | undefined>, notAfter: number): Promise<void>;

  /**
   * Ends the transaction, even while a statement or the commit is in flight. Never rejects.
   * Returns false if the database did not confirm the rollback, in which case the claim must be fenced.
   */
  rollback(): Promise<boolean>;

  /**
   * Whether `error`, from the handler or from `commit`, is not the handler's fault: a dropped connection, a deadlock,
   * a write conflict, a fence, or a commit whose result is unknown.
   */
  isInterruption(error: unknown): boolean;

  /** Runs `work` with a handle that is outside the transaction. The caller has left the attempt's async context. */
  runOutside<T>(work: (handle: unknown) => Promise<T>): Promise<T>;
}

/** The attempt in whose async context some code runs. */
export interface RunningTask {
  readonly claims: readonly Claim[];
  readonly transactional: boolean;
  /** Created on first use. It ends with the attempt. */
  readonly transaction: TaskTransaction;
}
