import type { Database } from '../../harness/database.ts';
import { createPayload } from '../tasks.ts';
import {
  ACTIVE_TYPE_COUNT,
  GOLDEN_RATIO_CONJUGATE,
  RARE_TASK_COUNT,
  SPAN_SECONDS,
  TYPE_COUNT,
  type Dataset,
} from './dataset.ts';

const TYPE_SQL = `CASE WHEN n <= ${RARE_TASK_COUNT} THEN 'rare'
  ELSE 'type' || floor(${TYPE_COUNT} * (n * ${GOLDEN_RATIO_CONJUGATE}::float8 - floor(n * ${GOLDEN_RATIO_CONJUGATE}::float8)) ^ 4) END`;
const buildTimestampSql = (count: number, seconds: number): string =>
  `now() - (${count} - n) * ${seconds / count} * interval '1 s'`;
const REF_AND_GROUP_SQL = `CASE WHEN n % 2 = 0 THEN 'order' END, CASE WHEN n % 2 = 0 THEN n::text END,
  CASE WHEN n % 10 = 0 THEN 'tenant' || n / 10 % 1000 END`;

/**
 * Inserts rows in the queue's storage format. The indexes of `history` are built after the insert, which is much
 * faster.
 */
export async function fillPostgres(
  database: Pick<Database, 'query'>,
  { finishedCount, waitingCount }: Dataset,
): Promise<void> {
  const payloadJson = JSON.stringify(createPayload(0));
  const indexes = await database.query<{ name: string; definition: string }>(
    `SELECT indexname AS name, indexdef AS definition FROM pg_indexes
    WHERE schemaname = 'task_queue' AND tablename = 'history' AND indexname <> 'history_pkey'`,
  );
  for (const { name } of indexes) await database.query(`DROP INDEX task_queue.${name}`);
  await database.query(`ALTER TABLE task_queue.history DROP CONSTRAINT history_pkey, SET (autovacuum_enabled = off);
    ALTER TABLE task_queue.task SET (autovacuum_enabled = off); SET maintenance_work_mem = '512MB'`);

  await database.query(
    `INSERT INTO task_queue.history (id, run_at, created_at, started_at, finished_at, priority, claim, status, type,
      payload, worker, ref_table, ref_id, group_key, error_message, attempts)
    SELECT n, at, at, at, at, 0, 1, status::task_queue.finished_status, ${TYPE_SQL}, $1, 'worker', ${REF_AND_GROUP_SQL}, error,
      CASE WHEN error IS NOT NULL THEN jsonb_build_array(jsonb_build_object(
        'worker', 'worker', 'startedAt', at, 'finishedAt', at, 'outcome', 'failed', 'error', error)) END
    FROM (SELECT n, ${buildTimestampSql(finishedCount, SPAN_SECONDS)} AS at,
        CASE WHEN n % 101 < 2 THEN 'ERROR' WHEN n % 101 = 2 THEN 'CANCELLED' ELSE 'COMPLETED' END AS status,
        CASE n % 101 WHEN 0 THEN 'No mailbox for buyer' || n || '@example.com' WHEN 1 THEN 'Timed out after ' || n || ' ms' END AS error
      FROM generate_series(1, ${finishedCount}) n) rows`,
    [payloadJson],
  );
  for (const { definition } of indexes) await database.query(definition);
  await database.query('ALTER TABLE task_queue.history ADD PRIMARY KEY (id)');

  await database.query(
    `INSERT INTO task_queue.task (id, run_at, created_at, priority, claim, state, grouped, type, payload, ref_table, ref_id, group_key)
    SELECT ${finishedCount} + n, CASE WHEN n % 7 = 0 THEN now() + interval '1 day' ELSE at END, at, 0, 0,
      CASE WHEN n % 7 = 0 THEN 'scheduled' ELSE 'ready' END::task_queue.state, n % 10 = 0, ${TYPE_SQL}, $1, ${REF_AND_GROUP_SQL}
    FROM (SELECT n, ${buildTimestampSql(waitingCount, 3600)} AS at FROM generate_series(1, ${waitingCount}) n) rows`,
    [payloadJson],
  );
  await database.query(`SELECT setval('task_queue.task_id', ${finishedCount + waitingCount})`);
  await database.query(
    `INSERT INTO task_queue.activity
    SELECT date_bin('10 s', now(), 'epoch') - step * interval '10 s', 'type' || n, 5, (step + n) % 2, 100, 30, 60000
    FROM generate_series(8639, 0, -1) step, generate_series(0, ${TYPE_COUNT - 1}) n WHERE (step + n) % ${TYPE_COUNT / ACTIVE_TYPE_COUNT} = 0`,
  );
}
