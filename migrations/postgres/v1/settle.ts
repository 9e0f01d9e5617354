import { INDEX_PLANS, ms, NOW, waitingState } from './fragments.js';

const KEPT = `id, run_at, created_at, started_at, priority, claim, type, payload, worker, retries, group_key,
  ref_table, ref_id, key, unique_for, runs_anyway, context`;

const intoHistory = (s: string): string =>
  `INSERT INTO ${s}.history (${KEPT}, finished_at, status, result, error_message, retry_count, progress, attempts)
  SELECT ${KEPT}, ${NOW}`;

const awaited = (s: string, ids: string): string => `(
  EXISTS (SELECT FROM ${s}.task WHERE waits_for IS NOT NULL)
  AND EXISTS (SELECT FROM ${s}.task WHERE waits_for = ANY (${ids} || 0::bigint)))`;

/**
 * The body of a function that moves many tasks to history in one statement. It does not lock them first, which would
 * write each row once more; if one is locked it moves none. `done` lists those that it moved, unless that is all `p_count`.
 */
const inBulk = (s: string, { from, ending, after }: Record<'from' | 'ending' | 'after', string>): string => `
RETURNS json ${INDEX_PLANS} SET lock_timeout = '20ms' AS $$
DECLARE done bigint[];
BEGIN
  WITH gone AS (
    DELETE FROM ${s}.task t USING ${from} AND claim = p_claim AND worker IS NOT NULL AND unique_for IS NULL
    RETURNING ${KEPT}, detail, retry_count, progress, attempts
  ), kept AS (${intoHistory(s)}, ${ending} FROM gone)
  SELECT array_agg(id) INTO done FROM gone;
  ${after}
  RETURN json_build_object('awaited', ${awaited(s, 'done')},
    'done', CASE WHEN cardinality(done) IS DISTINCT FROM p_count THEN coalesce(done, '{}')::text[] END);
EXCEPTION WHEN lock_not_available THEN
  RETURN json_build_object('awaited', false, 'done', '{}'::text[]);
END $$;`;

export const settle = (s: string): string => `
-- Returns the outcome that won. The caller holds the task's row lock, so a committed outcome cannot be removed meanwhile.
-- The winner is read in a statement of its own, whose snapshot includes a commit that the insert waited for.
CREATE FUNCTION ${s}.fence(p_id bigint, p_claim integer) RETURNS ${s}.outcome LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO ${s}.outcome VALUES (p_id, p_claim, ${NOW}) ON CONFLICT DO NOTHING;
  RETURN (SELECT o FROM ${s}.outcome o WHERE task_id = p_id AND claim = p_claim);
END $$;

-- The task's history with its current attempt added, and no more than the last 50.
CREATE FUNCTION ${s}.with_attempt(p_attempts jsonb, p_worker text, p_started_at timestamptz, p_attempt jsonb) RETURNS jsonb
LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN p_attempt IS NULL THEN p_attempts
    ELSE CASE WHEN jsonb_array_length(p_attempts) >= 50 THEN p_attempts - 0 ELSE coalesce(p_attempts, '[]') END
      || (p_attempt || jsonb_build_object('worker', p_worker, 'startedAt', p_started_at, 'finishedAt', ${NOW})) END
$$;

-- Moves a task, whose row the caller has locked, to history.
CREATE FUNCTION ${s}.finish(p_id bigint, p_status ${s}.finished_status, p_result text, p_error text, p_progress text,
  p_attempt jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE done record;
BEGIN
  WITH gone AS (DELETE FROM ${s}.task WHERE id = p_id RETURNING *)
  ${intoHistory(s)}, p_status, p_result, CASE WHEN p_status <> 'COMPLETED' THEN coalesce(p_error, error_message) END,
    retry_count, coalesce(p_progress, progress), ${s}.with_attempt(attempts, worker, started_at, p_attempt)
  FROM gone RETURNING type, key, unique_for INTO done;

  IF done.unique_for IS NOT NULL THEN
    INSERT INTO ${s}.held_key VALUES (done.type, done.key, p_id, ${NOW} + done.unique_for)
    ON CONFLICT (type, key) DO UPDATE SET task_id = excluded.task_id, expires_at = excluded.expires_at;
  END IF;

  -- Children that watch another parent need not wait for it to learn that they are cancelled.
  IF p_status <> 'COMPLETED' AND EXISTS (SELECT FROM ${s}.dependency WHERE -parent = -p_id) THEN
    UPDATE ${s}.task SET waits_for = 0 WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${s}.task WHERE id = ANY (ARRAY(SELECT child FROM ${s}.dependency WHERE -parent = -p_id LIMIT 10000))
        AND coalesce(waits_for, 0) NOT IN (0, p_id) AND runs_anyway IS NOT TRUE
      FOR UPDATE SKIP LOCKED));
  END IF;
END $$;

-- Completes the tasks from each of p_firsts to its p_lasts, with its line of p_results.
CREATE FUNCTION ${s}.complete(p_claim integer, p_count integer, p_firsts bigint[], p_lasts bigint[], p_results text,
  p_committed boolean) ${inBulk(s, {
    from: `unnest(p_firsts, p_lasts, string_to_array(p_results, E'\\n', '')) AS run (first, last, detail)
      WHERE id BETWEEN first AND last`,
    ending: `'COMPLETED', detail, NULL, retry_count, progress, attempts`,
    after: `IF p_committed THEN DELETE FROM ${s}.outcome WHERE task_id = ANY (done) AND claim = p_claim; END IF;`,
  })}

-- Moves each task to ERROR with its attempt, unless another task depends on it.
CREATE FUNCTION ${s}.fail(p_claim integer, p_count integer, p_ids bigint[], p_attempts jsonb[]) ${inBulk(s, {
  from: `unnest(p_ids, p_attempts) AS failure (task_id, detail) WHERE id = task_id
      AND NOT EXISTS (SELECT FROM ${s}.dependency WHERE -parent = -task_id OFFSET 0)`,
  ending: `'ERROR', NULL, detail ->> 'error', retry_count, progress, ${s}.with_attempt(attempts, worker, started_at, detail)`,
  after: '',
})}

-- Ends claims in any way, one by one.
CREATE FUNCTION ${s}.settle(p_settlements json) RETURNS json ${INDEX_PLANS} SET lock_timeout = '100ms' AS $$
DECLARE
  e record;
  winner ${s}.outcome;
  due timestamptz;
  verdicts text[] := '{}';
  finished bigint[] := '{}';
  lowest_ready bigint;
  task_type text;
  ready_types text[] := '{}';
BEGIN
  FOR e IN SELECT * FROM json_to_recordset(p_settlements) AS (id bigint, claim integer, status text, result text,
    committed boolean, fence boolean, delay_ms double precision, retry_count integer, interruptions integer,
    crashes integer, error_message text, progress text, attempt jsonb, follow_up json)
  LOOP
    SELECT type INTO task_type FROM ${s}.task WHERE id = e.id AND claim = e.claim AND worker IS NOT NULL FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
      verdicts := verdicts || CASE WHEN EXISTS (SELECT FROM ${s}.task WHERE id = e.id AND claim = e.claim AND worker IS NOT NULL)
        THEN 'busy' ELSE 'stale' END;
      CONTINUE;
    END IF;

    IF e.fence THEN
      BEGIN
        winner := ${s}.fence(e.id, e.claim);
      EXCEPTION WHEN lock_not_available THEN
        verdicts := verdicts || 'busy'::text;
        CONTINUE;
      END;
      IF winner.fenced_at IS NULL THEN
        PERFORM ${s}.finish(e.id, 'COMPLETED', winner.result, NULL, e.progress, NULL);
        DELETE FROM ${s}.outcome WHERE task_id = e.id AND claim = e.claim;
        finished := finished || e.id;
        verdicts := verdicts || 'committed'::text;
        CONTINUE;
      END IF;
    END IF;

    IF e.status = 'PENDING' THEN
      due := ${NOW} + ${ms('e.delay_ms')};
      UPDATE ${s}.task SET worker = NULL, started_at = NULL, alone = NULL, run_at = coalesce(due, run_at),
        state = CASE WHEN due IS NULL THEN 'ready' ELSE ${waitingState(s, 'due')} END,
        retry_count = coalesce(e.retry_count, retry_count), interruptions = coalesce(e.interruptions, interruptions),
        crashes = coalesce(e.crashes, crashes), error_message = coalesce(e.error_message, error_message),
        progress = coalesce(e.progress, progress), attempts = ${s}.with_attempt(attempts, worker, started_at, e.attempt)
      WHERE id = e.id;
      IF coalesce(e.delay_ms, 0) = 0 THEN
        lowest_ready := least(lowest_ready, e.id);
        IF task_type <> ALL (ready_types) THEN ready_types := ready_types || task_type; END IF;
      END IF;
    ELSE
      PERFORM ${s}.finish(e.id, e.status::${s}.finished_status, e.result, e.error_message, e.progress, e.attempt);
      IF e.committed THEN DELETE FROM ${s}.outcome WHERE task_id = e.id AND claim = e.claim; END IF;
      IF e.follow_up IS NOT NULL THEN
        lowest_ready := least(lowest_ready,
          (${s}.add_one(json_populate_record(NULL::${s}.new_task, e.follow_up), nextval('${s}.task_id'))).task_id);
        IF e.follow_up ->> 'type' <> ALL (ready_types) THEN ready_types := ready_types || (e.follow_up ->> 'type'); END IF;
      END IF;
      finished := finished || e.id;
    END IF;
    verdicts := verdicts || 'applied'::text;
  END LOOP;
  RETURN json_build_object('verdicts', verdicts, 'awaited', finished <> '{}' AND ${awaited(s, 'finished')},
    'types', ready_types, 'floor', lowest_ready::text);
END $$;

-- Cancels those of the tasks that are unfinished and have not committed. 'fenced' lists the claims that it ended.
CREATE FUNCTION ${s}.cancel(p_ids bigint[]) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  t record;
  cancelled text[] := '{}';
  fenced json[] := '{}';
BEGIN
  FOR t IN SELECT id, claim, worker FROM ${s}.task WHERE id = ANY (p_ids) ORDER BY id FOR UPDATE LOOP
    IF t.worker IS NOT NULL THEN
      CONTINUE WHEN (${s}.fence(t.id, t.claim)).fenced_at IS NULL;
      fenced := fenced || json_build_object('id', t.id::text, 'claim', t.claim, 'worker', t.worker);
    END IF;
    PERFORM ${s}.finish(t.id, 'CANCELLED', NULL, NULL, NULL,
      CASE WHEN t.worker IS NOT NULL THEN '{"outcome": "cancelled"}'::jsonb END);
    cancelled := cancelled || t.id::text;
  END LOOP;
  RETURN json_build_object('cancelled', cancelled, 'fenced', fenced);
END $$;
`;
