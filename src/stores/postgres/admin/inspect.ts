import type { AdminStore, TaskInspection } from '../../../core/store/admin.store.js';
import type { TaskAttempt } from '../../../core/task.js';
import { queryObjects, type SqlExecutor } from '../driver/sql-executor.js';
import { fromRunning } from '../sql/limits.js';
import { getFinishedColumns, getUnfinishedColumns, type TaskRow, toTask } from '../task-rows.js';
import { toFractionalEpochMs } from './fragments.js';
import { getSummaries } from './summaries.js';

type StoredAttempt = Pick<TaskAttempt, 'worker' | 'outcome'> &
  Record<'startedAt' | 'finishedAt', string> &
  Partial<Pick<TaskAttempt, 'error' | 'stack'>>;

interface InspectionRow extends TaskRow {
  attempts: StoredAttempt[] | null;
  retries: number | null;
  worker: string | null;
  waits_for: string | null;
  follows: string | null;
  parents: string[];
  parent_count: number;
  now: string;
}

export async function inspectTask(
  executor: SqlExecutor,
  schema: string,
  id: string,
  limit: number,
): Promise<TaskInspection | undefined> {
  const [row] = await queryObjects<InspectionRow>(
    executor,
    `SELECT *, clock_timestamp() AS now, (SELECT count(*) FROM ${schema}.dependency WHERE child = $1) AS parent_count,
      ARRAY(SELECT parent FROM ${schema}.dependency WHERE child = $1 ORDER BY parent DESC LIMIT ${limit})::text[] AS parents
    FROM (
      SELECT ${getUnfinishedColumns(schema)}, attempts, retries, worker, waits_for::text, nullif(follows, 0)::text AS follows
      FROM ${schema}.task WHERE id = $1
      UNION ALL SELECT ${getFinishedColumns(schema)}, attempts, retries, worker, NULL, NULL FROM ${schema}.history WHERE id = $1) found`,
    [id],
  );
  if (!row) return undefined;

  const attempts = getAttempts(row);
  const blocked = row.waits_for !== null;
  const watchedIds = blocked && row.waits_for !== '0' && row.waits_for !== row.follows ? [row.waits_for!] : [];
  const parentIds = [...new Set([...watchedIds, ...row.parents])].slice(0, limit);
  return {
    task: toTask(row),
    attempts,
    retries: row.retries,
    worker: row.worker ?? attempts.at(-1)?.worker ?? null,
    blocked,
    predecessorId: blocked && row.waits_for === row.follows ? row.follows : null,
    dependencies: parentIds.length > 0 ? await getSummaries(executor, schema, parentIds) : [],
    dependencyCount: row.parent_count,
    now: new Date(row.now),
  };
}

function getAttempts({ attempts, status, worker, started_at, finished_at }: InspectionRow): TaskAttempt[] {
  const completion: StoredAttempt[] =
    status === 'COMPLETED'
      ? [{ worker: worker!, startedAt: started_at!, finishedAt: finished_at!, outcome: 'completed' }]
      : [];
  return [...(attempts ?? []), ...completion].map((attempt) => ({
    worker: attempt.worker,
    startedAt: new Date(attempt.startedAt),
    finishedAt: new Date(attempt.finishedAt),
    outcome: attempt.outcome,
    error: attempt.error ?? null,
    stack: attempt.stack ?? null,
  }));
}

export async function getLimitUsage(
  executor: SqlExecutor,
  schema: string,
  type: string,
  group?: string,
): ReturnType<AdminStore['getLimitUsage']> {
  const [row] = await executor.queryRows(
    `SELECT (SELECT count(*) ${fromRunning(schema, `(SELECT running_ids FROM ${schema}.task_type_state WHERE type = $1)`)}
        AND ($2::text IS NULL OR coalesce(group_key, '') = $2)),
      coalesce(sum(start_count), 0), ceil(${toFractionalEpochMs('min(expires_at) - now()')}),
      (SELECT id FROM ${schema}.task WHERE group_key = $2 AND type BETWEEN $1 AND $1 ORDER BY type, id LIMIT 1)
    FROM ${schema}.rate_limit_bucket WHERE type = $1 AND group_key = coalesce($2, '') AND expires_at > now()`,
    [type, group],
  );
  const [running, started, freesInMs, first] = row!;
  return {
    running: Number(running),
    started: Number(started),
    freesInMs: freesInMs ? Number(freesInMs) : undefined,
    first: first ?? undefined,
  };
}
