import type { Changes, Rejection, RetryCandidate } from '../../../core/store/admin.store.js';
import { formatIdArray, formatNumberArray, queryObjects, type Row, type SqlExecutor } from '../driver/sql-executor.js';
import type { PostgresNotification } from '../notifier.js';
import { selectUnfinishedDependents } from '../sql/maintenance.js';

const COPIED_COLUMNS = `id, created_at, priority, claim, type, payload, retries, group_key, ref_table, ref_id, key, unique_for,
  runs_anyway, context, progress, error_message, attempts`;

export interface ChangedTask {
  id: string;
  type: string;
}

const toChangedTask = ([id, type]: Row): ChangedTask => ({ id: id!, type: type! });

export function toNotification(tasks: ChangedTask[]): PostgresNotification {
  const minTaskId = Math.min(...tasks.map(({ id }) => Number(id)));
  return { types: [...new Set(tasks.map(({ type }) => type))], minTaskId };
}

/** Locks the rows in id order, so that two admins cannot deadlock. The second then finds the rows deleted. */
async function lockFinished(executor: SqlExecutor, schema: string, ids: string[], where = 'true'): Promise<string[]> {
  const rows = await executor.queryRows(
    `SELECT id FROM ${schema}.history WHERE id = ANY ($1::bigint[]) AND ${where} ORDER BY id FOR UPDATE`,
    [formatIdArray(ids)],
  );
  return rows.map(([id]) => id!);
}

/** Rejects each task for which `otherIdSql` is not null. That expression sees the task's `history` row as `finished`. */
function findRejections(
  executor: SqlExecutor,
  schema: string,
  ids: string[],
  reason: Rejection['reason'],
  otherIdSql: string,
): Promise<Rejection[]> {
  return queryObjects<Rejection>(
    executor,
    `SELECT * FROM (
      SELECT id::text, '${reason}' AS reason, (${otherIdSql})::text AS other FROM ${schema}.history finished WHERE id = ANY ($1::bigint[]) OFFSET 0
    ) found WHERE other IS NOT NULL`,
    [formatNumberArray(ids)],
  );
}

function excludeRejected(ids: string[], rejected: Rejection[]): string[] {
  const rejectedIds = new Set(rejected.map(({ id }) => id));
  return ids.filter((id) => !rejectedIds.has(id));
}

/** Selects the id of another task that owns the key of the `history` row with the alias `finished`. */
const selectKeyOwner = (schema: string): string => `CASE WHEN finished.key IS NOT NULL THEN coalesce(
  (SELECT task_id FROM ${schema}.unique_key_retention WHERE type = finished.type AND key = finished.key AND task_id <> finished.id AND expires_at > now()),
  (SELECT id FROM ${schema}.task WHERE key = finished.key AND type || '' = finished.type AND id <> finished.id LIMIT 1)) END`;

export async function listRetryCandidates(
  executor: SqlExecutor,
  schema: string,
  ids: string[],
): Promise<RetryCandidate[]> {
  const rows = await queryObjects<
    Omit<RetryCandidate, 'keyOwnerId' | 'failedParent'> & {
      owner: string | null;
      parent: RetryCandidate['failedParent'] | null;
    }
  >(
    executor,
    `SELECT id::text, type, key, (${selectKeyOwner(schema)})::text AS owner, runs_anyway IS TRUE AS "runOnDependencyFailure",
      EXISTS (SELECT FROM ${schema}.dependency WHERE child = finished.id OFFSET 0) AS "hasDependencies",
      (SELECT json_build_object('id', parent::text, 'status', parent_task.status) FROM ${schema}.dependency,
        LATERAL (SELECT status FROM ${schema}.history WHERE id = parent OFFSET 0) parent_task
        WHERE child = finished.id AND parent_task.status <> 'COMPLETED' ORDER BY parent LIMIT 1) AS parent
    FROM ${schema}.history finished WHERE id = ANY ($1::bigint[]) AND status::text <> 'COMPLETED' ORDER BY finished.id DESC`,
    [formatIdArray(ids)],
  );
  return rows.map(({ owner, parent, ...task }) => ({
    ...task,
    keyOwnerId: owner ?? undefined,
    failedParent: parent ?? undefined,
  }));
}

export async function requeueTasks(
  executor: SqlExecutor,
  schema: string,
  tasks: Array<{ id: string; keepRunAt: boolean }>,
): Promise<ChangedTask[]> {
  const lockedIds = await lockFinished(
    executor,
    schema,
    tasks.map(({ id }) => id),
    `status::text <> 'COMPLETED'`,
  );
  const rows = await executor.queryRows(
    `INSERT INTO ${schema}.task (${COPIED_COLUMNS}, run_at, grouped, follows, waits_for, state)
    SELECT ${COPIED_COLUMNS}, CASE WHEN id = ANY ($2::bigint[]) THEN least(run_at, now()) ELSE now() END,
      group_key IS NOT NULL, CASE WHEN key IS NOT NULL THEN 0 END, waits_for,
      CASE WHEN waits_for IS NULL THEN 'ready' ELSE 'blocked' END::${schema}.state
    FROM ${schema}.history finished LEFT JOIN LATERAL (SELECT 0 AS waits_for FROM ${schema}.dependency WHERE child = finished.id LIMIT 1) dependencies ON true
    WHERE id = ANY ($1::bigint[]) ORDER BY id DESC
    ON CONFLICT (key, type, follows) WHERE key IS NOT NULL DO NOTHING RETURNING id, type`,
    [formatNumberArray(lockedIds), formatIdArray(tasks.filter(({ keepRunAt }) => keepRunAt).map(({ id }) => id))],
  );
  // This check follows the insert, so that an owner that finishes concurrently is seen in one of the two tables.
  const duplicates = await findRejections(executor, schema, lockedIds, 'key', selectKeyOwner(schema));
  const acceptedIds = new Set(excludeRejected(lockedIds, duplicates));
  const requeued = rows.map(toChangedTask).filter(({ id }) => acceptedIds.has(id));

  // Dependencies on pruned parents are deleted, because they would cancel the task although the parent completed.
  await executor.queryRows(
    `WITH duplicates AS (DELETE FROM ${schema}.task WHERE id = ANY ($2::bigint[])),
    moved AS (DELETE FROM ${schema}.history WHERE id = ANY ($1::bigint[]) RETURNING id, type, key, unique_for),
    pruned AS (DELETE FROM ${schema}.dependency WHERE child = ANY ($1::bigint[])
      AND coalesce((SELECT id FROM ${schema}.task WHERE id = parent), (SELECT id FROM ${schema}.history WHERE id = parent)) IS NULL)
    DELETE FROM ${schema}.unique_key_retention WHERE ctid = ANY (ARRAY(
      SELECT (SELECT ctid FROM ${schema}.unique_key_retention WHERE type = moved.type AND key = moved.key AND task_id = moved.id)
      FROM moved WHERE unique_for IS NOT NULL))`,
    [formatNumberArray(requeued.map(({ id }) => id)), formatNumberArray(duplicates.map(({ id }) => id))],
  );
  // In an ordered group, a requeued task may precede those that a worker has cached. A new version invalidates the
  // cache.
  await executor.queryRows(
    `INSERT INTO ${schema}.task_type_state AS stored (type, version) SELECT DISTINCT type, 1 FROM ${schema}.task WHERE id = ANY ($1::bigint[])
    ORDER BY type ON CONFLICT (type) DO UPDATE SET version = stored.version + 1`,
    [formatNumberArray(requeued.map(({ id }) => id))],
  );
  return requeued;
}

export async function runTasksNow(executor: SqlExecutor, schema: string, ids: string[]): Promise<ChangedTask[]> {
  const rows = await executor.queryRows(
    `UPDATE ${schema}.task SET run_at = now(), state = CASE WHEN state = 'blocked' THEN state ELSE 'ready' END
    WHERE id = ANY (ARRAY(
      SELECT id FROM ${schema}.task WHERE id = ANY ($1::bigint[]) AND worker IS NULL AND run_at > now() ORDER BY id FOR UPDATE))
    RETURNING id, type`,
    [formatIdArray(ids)],
  );
  return rows.map(toChangedTask);
}

export async function removeTasks(executor: SqlExecutor, schema: string, ids: string[]): Promise<Changes> {
  // The rows are locked first. An enqueue that depends on one of them holds its lock until it commits, so the check
  // sees it.
  const lockedIds = await lockFinished(executor, schema, ids);
  const rejected = await findRejections(
    executor,
    schema,
    lockedIds,
    'awaited',
    `${selectUnfinishedDependents(schema)} LIMIT 1`,
  );
  const changed = excludeRejected(lockedIds, rejected);
  await executor.queryRows(
    `WITH deleted AS (DELETE FROM ${schema}.history WHERE id = ANY ($1::bigint[])),
    payloads AS (DELETE FROM ${schema}.large_payload WHERE task_id = ANY ($1::bigint[]))
    DELETE FROM ${schema}.dependency WHERE child = ANY ($1::bigint[])`,
    [formatNumberArray(changed)],
  );
  return { changed, rejected };
}
