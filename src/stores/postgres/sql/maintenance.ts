import {
  buildNotification,
  diffMs,
  getDependencyLockKey,
  INDEX_PLANS,
  NOW,
  toInterval,
  TYPE_IS_SELECTED,
  VERSION,
} from './fragments.js';
import { isScheduleDue } from './schedules.js';

const deleteBatch = (table: string, condition: string): string => `
  DELETE FROM ${table} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM ${table} WHERE ${condition} LIMIT p_limit FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS deleted_count = ROW_COUNT;
  has_more := has_more OR deleted_count = p_limit`;

/** Matches the expression of the expiry indexes. */
const IS_EXPIRED = `expires_at AT TIME ZONE 'UTC' < ${NOW} AT TIME ZONE 'UTC'`;

/** Selects the unfinished tasks that depend on the `history` row with the alias `finished`. */
export const selectUnfinishedDependents = (schema: string): string => `SELECT child FROM ${schema}.dependency
  WHERE -parent = -finished.id AND (SELECT id FROM ${schema}.task WHERE id = child) IS NOT NULL`;

const getNextDueAt = (schema: string): string => `least(
  (SELECT run_at FROM ${schema}.task WHERE state = 'scheduled' AND run_at > as_of AND ${TYPE_IS_SELECTED} ORDER BY run_at LIMIT 1),
  (SELECT next_at FROM ${schema}.schedule WHERE NOT paused AND next_at > as_of AND ${TYPE_IS_SELECTED} ORDER BY next_at LIMIT 1))`;

export const defineMaintenanceFunctions = (schema: string): string => `
CREATE OR REPLACE FUNCTION ${schema}.promote_due_tasks_${VERSION}(p_declared_names text[],
  p_clock_offset_ms double precision, p_types text[], p_limit integer, p_limited_types text[] DEFAULT NULL)
RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  as_of timestamptz := ${NOW} + ${toInterval('p_clock_offset_ms')};
  promoted record;
BEGIN
  WITH due AS (
    UPDATE ${schema}.task SET state = 'ready' WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${schema}.task WHERE state = 'scheduled' AND run_at <= as_of AND ${TYPE_IS_SELECTED}
      ORDER BY run_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
    RETURNING id, type
  ), by_type AS (SELECT type, count(*) AS task_count, min(id) AS min_id FROM due GROUP BY type)
  SELECT coalesce(sum(task_count), 0) AS task_count, array_agg(type) AS types, min(min_id) AS min_id
  INTO promoted FROM by_type;

  RETURN json_strip_nulls(json_build_object('notification', ${buildNotification('promoted.types', 'promoted.min_id')},
    'hasMore', promoted.task_count = p_limit,
    'nextDueInMs', ${diffMs('as_of', getNextDueAt(schema))},
    'hasLimitedTasks', EXISTS (SELECT FROM unnest(p_limited_types) limited_type, LATERAL (
      -- The index is read backwards, because a drain leaves its dead entries at the start.
      SELECT FROM ${schema}.task WHERE type = limited_type AND state = 'ready'
      ORDER BY grouped DESC, -priority DESC, id DESC LIMIT 1) ready),
    'hasDueSchedules', EXISTS (SELECT FROM ${schema}.schedule WHERE ${isScheduleDue('as_of')}),
    'hasBlockedTasks', EXISTS (SELECT FROM ${schema}.task WHERE waits_for IS NOT NULL),
    'hasExpiredWorkers', EXISTS (SELECT FROM ${schema}.worker WHERE id > '' AND seen_at + lease < ${NOW})));
END $$;

-- p_retention maps a status to milliseconds. Checks p_limit expired tasks after p_cursor, which the previous call
-- returned, so that tasks that are kept for their dependents are read once and not by every call.
CREATE OR REPLACE FUNCTION ${schema}.prune_expired_${VERSION}(p_retention json, p_fence_ms double precision,
  p_activity_ms double precision, p_limit integer, p_cursor json DEFAULT NULL) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  retention record;
  current_type text COLLATE "C";
  expired_ids bigint[];
  large_payload_ids bigint[];
  previous ${schema}.history := json_populate_record(NULL::${schema}.history, p_cursor);
  last_finished_at timestamptz;
  remaining_count integer := p_limit;
  deleted_count integer;
  has_more boolean := false;
  -- An uncommitted enqueue may depend on any task that finished after its transaction began.
  oldest_enqueue_at timestamptz := (
    SELECT min(backend.xact_start) FROM pg_locks locks, LATERAL pg_stat_get_activity(locks.pid) backend
    WHERE locks.locktype = 'advisory' AND (locks.classid::integer, locks.objid::integer) = (${getDependencyLockKey(schema)}));
BEGIN
  FOR retention IN SELECT key::${schema}.finished_status AS status,
    least(${NOW} - ${toInterval('value::double precision')}, oldest_enqueue_at) AS cutoff
    FROM json_each_text(p_retention) ORDER BY 1
  LOOP
    EXIT WHEN remaining_count = 0;
    CONTINUE WHEN retention.status < previous.status;
    current_type := CASE WHEN retention.status = previous.status THEN previous.type ELSE '' END;
    WHILE remaining_count > 0 LOOP
      IF (retention.status, current_type) IS DISTINCT FROM (previous.status, previous.type) THEN
        SELECT type INTO current_type FROM ${schema}.history
        WHERE status = retention.status AND type > current_type ORDER BY type LIMIT 1;
        EXIT WHEN NOT FOUND;
        previous := NULL;
      END IF;
      SELECT array_agg(id), max(finished_at) INTO expired_ids, last_finished_at FROM (
        SELECT id, finished_at FROM ${schema}.history
        WHERE status = retention.status AND type = current_type AND finished_at < retention.cutoff
          AND (finished_at, id) > (coalesce(previous.finished_at, '-infinity'), coalesce(previous.id, 0))
        ORDER BY finished_at, id LIMIT remaining_count) oldest;
      previous := NULL;
      CONTINUE WHEN expired_ids IS NULL;
      remaining_count := remaining_count - cardinality(expired_ids);
      p_cursor := json_build_object('status', retention.status, 'type', current_type, 'finished_at', last_finished_at,
        'id', expired_ids[cardinality(expired_ids)]::text);
      expired_ids := ARRAY(SELECT id FROM ${schema}.history finished
        WHERE id = ANY (expired_ids) AND finished_at + interval '0' < retention.cutoff
          AND NOT EXISTS (${selectUnfinishedDependents(schema)} OFFSET 0)
        FOR UPDATE SKIP LOCKED);
      -- The dependents are checked again with the rows locked, because one may have committed in between.
      WITH deleted AS (
        DELETE FROM ${schema}.history finished
        WHERE id = ANY (expired_ids) AND NOT EXISTS (${selectUnfinishedDependents(schema)} OFFSET 0) RETURNING id, payload
      ) SELECT array_agg(id), array_agg(id) FILTER (WHERE payload = '') INTO expired_ids, large_payload_ids FROM deleted;
      DELETE FROM ${schema}.dependency WHERE child = ANY (expired_ids);
      DELETE FROM ${schema}.large_payload WHERE task_id = ANY (large_payload_ids);
    END LOOP;
  END LOOP;
  ${deleteBatch(`${schema}.outcome`, `fenced_at < ${NOW} - ${toInterval('p_fence_ms')}`)};
  ${deleteBatch(`${schema}.activity`, `at < ${NOW} - ${toInterval('p_activity_ms')}`)};
  ${deleteBatch(`${schema}.unique_key_retention`, IS_EXPIRED)};
  ${deleteBatch(`${schema}.rate_limit_bucket`, IS_EXPIRED)};
  RETURN json_build_object('hasMore', has_more OR remaining_count = 0,
    'cursor', CASE WHEN remaining_count = 0 THEN p_cursor END);
END $$;
`;
