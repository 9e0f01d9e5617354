import type { Pool } from 'pg';
import { TaskQueueError } from '../../../core/errors.js';
import { noop } from '../../../core/noop.js';
import { getSqlState } from '../driver/errors.js';
import { queryTextRows, type SqlExecutor } from '../driver/sql-executor.js';

/**
 * A queue's statistics are often stale or missing, so the planner is restricted to nested loops over ordered index
 * scans.
 */
const INDEX_PLANS = ['seqscan', 'bitmapscan', 'hashjoin', 'mergejoin', 'sort', 'incremental_sort']
  .map((method) => `SET LOCAL enable_${method} = off;`)
  .concat('SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;')
  .join(' ');

const LOCK_NOT_AVAILABLE = '55P03';
/**
 * This is below the default `deadlock_timeout`, so in a deadlock with the app the admin's transaction is the one that
 * fails.
 */
const LOCK_TIMEOUT = '500ms';
const LOCK_ATTEMPTS = 10;

/**
 * Index-only scans are disabled, because for a table that it estimates as empty the planner would scan a whole index
 * for one id.
 */
const BEGIN_WRITE = `BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL lock_timeout = '${LOCK_TIMEOUT}'; SET LOCAL enable_indexonlyscan = off;`;

/** Runs admin operations on the app's pool, so that they cannot take the engine's connections. */
export class AdminTransactions {
  constructor(private readonly appPool: Pool) {}

  /** All of `work` sees one snapshot. */
  read<T>(work: (executor: SqlExecutor) => Promise<T>): Promise<T> {
    return this.run('BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;', work);
  }

  async write<T>(work: (executor: SqlExecutor) => Promise<T>): Promise<T> {
    for (let attempt = 0; attempt < LOCK_ATTEMPTS; attempt++) {
      try {
        return await this.run(BEGIN_WRITE, work);
      } catch (error) {
        if (getSqlState(error) !== LOCK_NOT_AVAILABLE) throw error;
      }
    }
    throw new TaskQueueError(
      'WRONG_STATE',
      'A task or its key is locked by an open transaction. Try again after that transaction has ended.',
    );
  }

  private async run<T>(begin: string, work: (executor: SqlExecutor) => Promise<T>): Promise<T> {
    const client = await this.appPool.connect();
    // A connection error also rejects the statement, so the event can be ignored.
    client.on('error', noop);
    let isReusable = true;
    try {
      await client.query(`${begin} ${INDEX_PLANS}`);
      const result = await work({ queryRows: (text, values) => queryTextRows(client, text, values) });
      await client.query('COMMIT');
      return result;
    } catch (error) {
      await client.query('ROLLBACK').catch(() => (isReusable = false));
      throw error;
    } finally {
      if (isReusable) client.off('error', noop);
      client.release(!isReusable);
    }
  }
}
