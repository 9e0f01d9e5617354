import { LIMITS } from '../../../core/limits.js';
import { insertJsonTask } from './enqueue.js';
import { buildNotification, getPendingState, INDEX_PLANS, NOW, toInterval, VERSION } from './fragments.js';

const COPIED_COLUMNS = `id, run_at, created_at, started_at, priority, claim, type, payload, worker, retries, group_key,
  ref_table, ref_id, key, unique_for, runs_anyway, context`;

/** The caller appends the values of `status` and the columns after it, and a FROM clause. */
const insertHistory = (schema: string): string =>
  `INSERT INTO ${schema}.history (${COPIED_COLUMNS}, finished_at, status, result, error_message, retry_count, progress, attempts)
  SELECT ${COPIED_COLUMNS}, ${NOW}`;

const hasDependents = (schema: string, ids: string): string => `(
  EXISTS (SELECT FROM ${schema}.task WHERE waits_for IS NOT NULL)
  AND EXISTS (SELECT FROM ${schema}.task WHERE waits_for = ANY (${ids} || 0::bigint)))`;

/**
 * Returns the body of a function that moves many tasks to history in one statement. It does not lock them first, which
 * would write each row once more, so it moves none if one is locked. `settledIds` is null if it moved all `p_count`.
 */
const archiveInBulk = (
  schema: string,
  { source, historyValues, cleanup }: Record<'source' | 'historyValues' | 'cleanup', string>,
): string => `
RETURNS json ${INDEX_PLANS} SET lock_timeout = '20ms' AS $$
DECLARE settled_ids bigint[];
BEGIN
  WITH deleted AS (
    DELETE FROM ${schema}.task USING ${source} AND claim = p_claim AND worker IS NOT NULL AND unique_for IS NULL
    RETURNING ${COPIED_COLUMNS}, detail, retry_count, progress, attempts
  ), archived AS (${insertHistory(schema)}, ${historyValues} FROM deleted)
  SELECT array_agg(id) INTO settled_ids FROM deleted;
  ${cleanup}
  RETURN json_build_object('hasDependents', ${hasDependents(schema, 'settled_ids')}, 'settledIds',
    CASE WHEN cardinality(settled_ids) IS DISTINCT FROM p_count THEN coalesce(settled_ids, '{}')::text[] END);
EXCEPTION WHEN lock_not_available THEN
  RETURN json_build_object('hasDependents', false, 'settledIds', '{}'::text[]);
END $$;`;

export const defineSettleFunctions = (schema: string): string => `
-- Inserts a fence unless the claim has an outcome, and returns the stored outcome. The caller holds the task's row lock,
-- so a committed outcome cannot be deleted meanwhile. The read is a separate statement, so that its snapshot includes
-- a commit that the insert waited for.
CREATE OR REPLACE FUNCTION ${schema}.insert_fence_${VERSION}(p_id bigint, p_claim integer) RETURNS ${schema}.outcome
LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO ${schema}.outcome VALUES (p_id, p_claim, ${NOW}) ON CONFLICT DO NOTHING;
  RETURN (SELECT stored FROM ${schema}.outcome stored WHERE task_id = p_id AND claim = p_claim);
END $$;

CREATE OR REPLACE FUNCTION ${schema}.append_attempt_${VERSION}(p_attempts jsonb, p_worker text, p_started_at timestamptz,
  p_attempt jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN p_attempt IS NULL THEN p_attempts
    ELSE CASE WHEN jsonb_array_length(p_attempts) >= ${LIMITS.attempts} THEN p_attempts - 0 ELSE coalesce(p_attempts, '[]') END
      || (p_attempt || jsonb_build_object('worker', p_worker, 'startedAt', p_started_at, 'finishedAt', ${NOW})) END
$$;

-- Moves a task to history. The caller must have locked its row.
CREATE OR REPLACE FUNCTION ${schema}.archive_task_${VERSION}(p_id bigint, p_status ${schema}.finished_status, p_result text,
  p_error text, p_progress text, p_attempt jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE archived record;
BEGIN
  WITH deleted AS (DELETE FROM ${schema}.task WHERE id = p_id RETURNING *)
  ${insertHistory(schema)}, p_status, p_result, CASE WHEN p_status <> 'COMPLETED' THEN coalesce(p_error, error_message) END,
    retry_count, coalesce(p_progress, progress), ${schema}.append_attempt_${VERSION}(attempts, worker, started_at, p_attempt)
  FROM deleted RETURNING type, key, unique_for INTO archived;

  IF archived.unique_for IS NOT NULL THEN
    INSERT INTO ${schema}.unique_key_retention VALUES (archived.type, archived.key, p_id, ${NOW} + archived.unique_for)
    ON CONFLICT (type, key) DO UPDATE SET task_id = excluded.task_id, expires_at = excluded.expires_at;
  END IF;

  -- Children that watch another parent are marked for a new check, so that they are cancelled before that one finishes.
  IF p_status <> 'COMPLETED' AND EXISTS (SELECT FROM ${schema}.dependency WHERE -parent = -p_id) THEN
    UPDATE ${schema}.task SET waits_for = 0 WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${schema}.task
      WHERE id = ANY (ARRAY(SELECT child FROM ${schema}.dependency WHERE -parent = -p_id LIMIT 10000))
        AND coalesce(waits_for, 0) NOT IN (0, p_id) AND runs_anyway IS NOT TRUE
      FOR UPDATE SKIP LOCKED));
  END IF;
END $$;

-- Completes the tasks from p_first_ids[i] to p_last_ids[i], with line i of p_results as their result.
CREATE OR REPLACE FUNCTION ${schema}.complete_tasks_${VERSION}(p_claim integer, p_count integer, p_first_ids bigint[],
  p_last_ids bigint[], p_results text, p_committed boolean) ${archiveInBulk(schema, {
    source: `unnest(p_first_ids, p_last_ids, string_to_array(p_results, E'\\n', '')) AS id_range (first_id, last_id, detail)
      WHERE id BETWEEN first_id AND last_id`,
    historyValues: `'COMPLETED', detail, NULL, retry_count, progress, attempts`,
    cleanup: `IF p_committed THEN DELETE FROM ${schema}.outcome WHERE task_id = ANY (settled_ids) AND claim = p_claim; END IF;`,
  })}

-- Moves each task to ERROR with its attempt, unless another task depends on it.
CREATE OR REPLACE FUNCTION ${schema}.fail_tasks_${VERSION}(p_claim integer, p_count integer, p_ids bigint[],
  p_attempts jsonb[]) ${archiveInBulk(schema, {
    source: `unnest(p_ids, p_attempts) AS failure (task_id, detail) WHERE id = task_id
      AND NOT EXISTS (SELECT FROM ${schema}.dependency WHERE -parent = -task_id OFFSET 0)`,
    historyValues: `'ERROR', NULL, detail ->> 'error', retry_count, progress,
      ${schema}.append_attempt_${VERSION}(attempts, worker, started_at, detail)`,
    cleanup: '',
  })}

-- Applies settlements of any kind, one at a time.
CREATE OR REPLACE FUNCTION ${schema}.settle_claims_${VERSION}(p_settlements json) RETURNS json
${INDEX_PLANS} SET lock_timeout = '100ms' AS $$
DECLARE
  settlement record;
  stored_outcome ${schema}.outcome;
  due_at timestamptz;
  statuses text[] := '{}';
  finished_ids bigint[] := '{}';
  min_ready_id bigint;
  task_type text;
  ready_types text[] := '{}';
BEGIN
  FOR settlement IN SELECT * FROM json_to_recordset(p_settlements) AS (id bigint, claim integer, status text, result text,
    committed boolean, fence boolean, "delayMs" double precision, counters jsonb, "errorMessage" text, progress text,
    attempt jsonb, "errorHandlerTask" json)
  LOOP
    SELECT type INTO task_type FROM ${schema}.task
    WHERE id = settlement.id AND claim = settlement.claim AND worker IS NOT NULL FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
      statuses := statuses || CASE WHEN EXISTS (
        SELECT FROM ${schema}.task WHERE id = settlement.id AND claim = settlement.claim AND worker IS NOT NULL
      ) THEN 'locked' ELSE 'stale' END;
      CONTINUE;
    END IF;

    IF settlement.fence THEN
      BEGIN
        stored_outcome := ${schema}.insert_fence_${VERSION}(settlement.id, settlement.claim);
      EXCEPTION WHEN lock_not_available THEN
        statuses := statuses || 'locked'::text;
        CONTINUE;
      END;
      IF stored_outcome.fenced_at IS NULL THEN
        PERFORM ${schema}.archive_task_${VERSION}(settlement.id, 'COMPLETED', stored_outcome.result, NULL, settlement.progress, NULL);
        DELETE FROM ${schema}.outcome WHERE task_id = settlement.id AND claim = settlement.claim;
        finished_ids := finished_ids || settlement.id;
        statuses := statuses || 'committed'::text;
        CONTINUE;
      END IF;
    END IF;

    IF settlement.status = 'PENDING' THEN
      due_at := ${NOW} + ${toInterval('settlement."delayMs"')};
      UPDATE ${schema}.task SET worker = NULL, started_at = NULL, alone = NULL, run_at = coalesce(due_at, run_at),
        state = CASE WHEN due_at IS NULL THEN 'ready' ELSE ${getPendingState(schema, 'due_at')} END,
        retry_count = coalesce((settlement.counters -> 'retryCount')::integer, retry_count),
        interruptions = coalesce((settlement.counters -> 'interruptions')::integer, interruptions),
        crashes = coalesce((settlement.counters -> 'crashes')::integer, crashes),
        error_message = coalesce(settlement."errorMessage", error_message), progress = coalesce(settlement.progress, progress),
        attempts = ${schema}.append_attempt_${VERSION}(attempts, worker, started_at, settlement.attempt)
      WHERE id = settlement.id;
      IF coalesce(settlement."delayMs", 0) = 0 THEN
        min_ready_id := least(min_ready_id, settlement.id);
        IF task_type <> ALL (ready_types) THEN ready_types := ready_types || task_type; END IF;
      END IF;
    ELSE
      PERFORM ${schema}.archive_task_${VERSION}(settlement.id, settlement.status::${schema}.finished_status, settlement.result,
        settlement."errorMessage", settlement.progress, settlement.attempt);
      IF settlement.committed THEN
        DELETE FROM ${schema}.outcome WHERE task_id = settlement.id AND claim = settlement.claim;
      END IF;
      IF settlement."errorHandlerTask" IS NOT NULL THEN
        min_ready_id := least(min_ready_id, (${insertJsonTask(schema, 'settlement."errorHandlerTask"')}).task_id);
        task_type := settlement."errorHandlerTask" ->> 'type';
        IF task_type <> ALL (ready_types) THEN ready_types := ready_types || task_type; END IF;
      END IF;
      finished_ids := finished_ids || settlement.id;
    END IF;
    statuses := statuses || 'applied'::text;
  END LOOP;
  RETURN json_build_object('statuses', statuses,
    'hasDependents', finished_ids <> '{}' AND ${hasDependents(schema, 'finished_ids')},
    'notification', ${buildNotification('ready_types', 'min_ready_id')});
END $$;

-- Cancels those of the tasks that are unfinished and whose business transaction has not committed.
CREATE OR REPLACE FUNCTION ${schema}.cancel_tasks_${VERSION}(p_ids bigint[]) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  target record;
  cancelled_ids text[] := '{}';
  fenced_claims json[] := '{}';
BEGIN
  FOR target IN SELECT id, claim, worker FROM ${schema}.task WHERE id = ANY (p_ids) ORDER BY id FOR UPDATE LOOP
    IF target.worker IS NOT NULL THEN
      CONTINUE WHEN (${schema}.insert_fence_${VERSION}(target.id, target.claim)).fenced_at IS NULL;
      fenced_claims := fenced_claims || json_build_object('id', target.id::text, 'claim', target.claim, 'worker', target.worker);
    END IF;
    PERFORM ${schema}.archive_task_${VERSION}(target.id, 'CANCELLED', NULL, NULL, NULL,
      CASE WHEN target.worker IS NOT NULL THEN '{"outcome": "cancelled"}'::jsonb END);
    cancelled_ids := cancelled_ids || target.id::text;
  END LOOP;
  RETURN json_build_object('cancelledIds', cancelled_ids, 'fencedClaims', fenced_claims);
END $$;
`;
