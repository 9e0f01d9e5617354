import type { TaskSummary } from '../../../core/store/admin.store.js';
import type { TaskStatus } from '../../../core/task.js';
import { formatIdArray, type Row, type SqlExecutor } from '../driver/sql-executor.js';

/** Computes in `numeric`, because floating-point error could round a whole millisecond down to the previous one. */
const floorToEpochMs = (time: string): string => `floor(extract(epoch FROM ${time}) * 1000)`;

const SHARED_COLUMNS = `id, type, priority, ref_table, ref_id, nullif(group_key, ''), key, retry_count, error_message,
  ${floorToEpochMs('run_at')}, ${floorToEpochMs('created_at')}, ${floorToEpochMs('started_at')}`;

/**
 * These two select lists produce the row for `toSummary`. A search reads thousands of rows, so they omit the JSON
 * columns.
 */
export const UNFINISHED_SUMMARY = `${SHARED_COLUMNS}, NULL::numeric, CASE WHEN worker IS NULL THEN 'PENDING' ELSE 'PROCESSING' END`;
export const FINISHED_SUMMARY = `${SHARED_COLUMNS}, ${floorToEpochMs('finished_at')}, status::text`;

const parseEpochMs = (text: string | null | undefined): Date | null => (text ? new Date(Number(text)) : null);

export function toSummary(row: Row): TaskSummary {
  const [id, type, priority, table, refId, group, key, retryCount, error] = row;
  const [runAt, createdAt, startedAt, finishedAt, status] = row.slice(9);
  return {
    id: id!,
    type: type!,
    status: status as TaskStatus,
    priority: Number(priority),
    ref: refId ? { table: table!, id: refId } : null,
    group: group ?? null,
    key: key ?? null,
    runAt: parseEpochMs(runAt)!,
    createdAt: parseEpochMs(createdAt)!,
    startedAt: parseEpochMs(startedAt),
    finishedAt: parseEpochMs(finishedAt),
    retryCount: Number(retryCount),
    errorMessage: error ?? null,
  };
}

export async function getSummaries(executor: SqlExecutor, schema: string, ids: string[]): Promise<TaskSummary[]> {
  const rows = await executor.queryRows(
    `SELECT ${UNFINISHED_SUMMARY} FROM ${schema}.task WHERE id = ANY ($1::bigint[])
    UNION ALL SELECT ${FINISHED_SUMMARY} FROM ${schema}.history WHERE id = ANY ($1::bigint[])`,
    [formatIdArray(ids)],
  );
  return rows.map(toSummary);
}
