import type { QueueClock } from '../../core/clock.js';
import type { EnginePool } from './driver/engine-pool.js';
import { queryJson, type SqlExecutor } from './driver/sql-executor.js';
import type { PostgresNotification, PostgresNotifier } from './notifier.js';

/** The dependencies of every store operation. */
export interface StoreContext {
  readonly quotedSchema: string;
  /** For a worker's operations, which time out within a fraction of the lease. */
  readonly pool: EnginePool;
  /** The connections of `pool` with a long timeout, for statements that may be large. */
  readonly longTimeout: SqlExecutor;
  /** For statements that may wait for a lock until one of the app's transactions ends. It has no timeout. */
  readonly appPool: SqlExecutor;
  readonly notifier: PostgresNotifier;
  readonly clock: QueueClock;
}

/** A transaction that the caller owns. */
export interface CallerTransaction extends SqlExecutor {
  /** False for a business transaction that has sent no statement, and therefore has no writes to read. */
  readonly begun: boolean;
  afterCommit(callback: () => void): void;
}

/** Calls `callback` when `transaction` commits, or at once if there is no transaction. */
export function runAfterCommit(transaction: CallerTransaction | undefined, callback: () => void): void {
  if (transaction) transaction.afterCommit(callback);
  else callback();
}

/** A read uses `transaction` only if it has begun, so that the read alone does not make it take a connection. */
export function getReadExecutor(db: StoreContext, transaction: CallerTransaction | undefined): SqlExecutor {
  return transaction?.begun ? transaction : db.longTimeout;
}

/** Calls an SQL function whose JSON result has a `notification`, publishes that, and returns the other fields. */
export async function queryAndNotify<T>(db: StoreContext, text: string, values: unknown[]): Promise<T> {
  const { notification, ...result } = await queryJson<{ notification: PostgresNotification }>(db.pool, text, values);
  db.notifier.publish(notification);
  return result as T;
}
