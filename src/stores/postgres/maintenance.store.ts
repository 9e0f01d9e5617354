import {
  type Activity,
  ACTIVITY_LIFETIME_MS,
  ACTIVITY_STEP_MS,
  type DependencyResolution,
  type MaintenanceStatus,
  type MaintenanceStore,
  type PromoteRequest,
  type WorkerRecord,
} from '../../core/store/maintenance.store.js';
import { FENCE_LIFETIME_MS } from '../../core/store/task-transaction.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import type { FinishedStatus } from '../../core/task.js';
import { parseClaimRows } from './claim/claim-rows.js';
import { resolveDependents } from './dependents.js';
import { getSqlState, QUERY_CANCELED } from './driver/errors.js';
import { queryJson, queryObjects } from './driver/sql-executor.js';
import { VERSION } from './sql/fragments.js';
import { queryAndNotify, type StoreContext } from './store-context.js';
import { endTransactionsOfWorker } from './transaction/tags.js';

const PROMOTE_BATCH_SIZE = 2_000;
const MAX_PRUNE_BATCH_SIZE = 2_000;

export class PostgresMaintenanceStore implements MaintenanceStore {
  private isSweepPending = false;
  private sweepCursor = '0';
  private pruneBatchSize = MAX_PRUNE_BATCH_SIZE;
  private pruneCursor: object | null = null;

  constructor(private readonly db: StoreContext) {}

  promoteDueTasks({ declaredNames, limitedTypes }: PromoteRequest): Promise<MaintenanceStatus> {
    const { quotedSchema, clock } = this.db;
    const values = [declaredNames, clock.offsetMs, clock.offsetTypes, PROMOTE_BATCH_SIZE, limitedTypes];
    return queryAndNotify(this.db, `SELECT ${quotedSchema}.promote_due_tasks_${VERSION}($1, $2, $3, $4, $5)`, values);
  }

  /** A sweep repeats its page until that has no more work, and only then advances the cursor. */
  async resolveDependents(parentIds: string[], sweep: boolean): Promise<DependencyResolution> {
    const isSweeping = (this.isSweepPending ||= sweep);
    const resolution = await resolveDependents(this.db, parentIds, isSweeping ? this.sweepCursor : undefined);
    if (isSweeping && !resolution.hasMore) {
      this.isSweepPending = false;
      this.sweepCursor = resolution.sweepCursor ?? '0';
    }
    return resolution;
  }

  async listWorkers(): Promise<WorkerRecord[]> {
    const rows = await queryObjects<Omit<WorkerRecord, 'startedAt'> & { startedAt: string }>(
      this.db.pool,
      `SELECT id, started_at AS "startedAt", concurrency, running, handlers, date_part('epoch', lease) * 1000 AS "leaseMs",
        greatest(0, date_part('epoch', clock_timestamp() - seen_at) * 1000) AS "silentMs"
      FROM ${this.db.quotedSchema}.worker ORDER BY started_at`,
    );
    return rows.map((row) => ({ ...row, startedAt: new Date(row.startedAt) }));
  }

  async expireWorker(worker: string): Promise<ClaimedTask[]> {
    const rows = await queryJson<Array<{ type: string; claimedAt: number; encodedRow: string }> | null>(
      this.db.longTimeout,
      `SELECT ${this.db.quotedSchema}.expire_worker_${VERSION}($1)`,
      [worker],
    );
    if (rows === null) return [];
    await endTransactionsOfWorker(this.db, worker);
    return rows.flatMap(({ encodedRow, type, claimedAt }) => parseClaimRows(encodedRow, type, claimedAt));
  }

  async deregisterWorker(worker: string): Promise<void> {
    await this.db.pool.queryRows(`SELECT ${this.db.quotedSchema}.deregister_worker_${VERSION}($1)`, [worker]);
  }

  /** The batch size adapts, because with large payloads on a slow disk a full batch may always exceed `statement_timeout`. */
  async prune(retentionMs: Partial<Record<FinishedStatus, number>>): Promise<boolean> {
    try {
      const { hasMore, cursor } = await queryJson<{ hasMore: boolean; cursor: object | null }>(
        this.db.longTimeout,
        `SELECT ${this.db.quotedSchema}.prune_expired_${VERSION}($1, $2, $3, $4, $5)`,
        [JSON.stringify(retentionMs), FENCE_LIFETIME_MS, ACTIVITY_LIFETIME_MS, this.pruneBatchSize, this.pruneCursor],
      );
      this.pruneCursor = cursor;
      this.pruneBatchSize = Math.min(MAX_PRUNE_BATCH_SIZE, Math.ceil(1.1 * this.pruneBatchSize));
      return hasMore;
    } catch (error) {
      if (getSqlState(error) !== QUERY_CANCELED || this.pruneBatchSize === 1) throw error;
      this.pruneBatchSize = Math.ceil(this.pruneBatchSize / 4);
      return true;
    }
  }

  /** The rows are written in type order, so that two workers cannot deadlock. */
  async recordActivity(activity: Activity[]): Promise<void> {
    await this.db.pool.queryRows(
      `INSERT INTO ${this.db.quotedSchema}.activity AS stored (at, type, completed, failed, run_ms, max_run_ms, wait_ms)
      SELECT date_bin('${ACTIVITY_STEP_MS} milliseconds', now(), 'epoch'), input.* FROM json_to_recordset($1)
        AS input (type text, completed bigint, failed bigint, "runMs" float8, "maxRunMs" float8, "waitMs" float8)
      ORDER BY input.type
      ON CONFLICT (at, type) DO UPDATE SET completed = stored.completed + excluded.completed,
        failed = stored.failed + excluded.failed, run_ms = stored.run_ms + excluded.run_ms,
        max_run_ms = greatest(stored.max_run_ms, excluded.max_run_ms), wait_ms = stored.wait_ms + excluded.wait_ms`,
      [JSON.stringify(activity)],
    );
  }
}
