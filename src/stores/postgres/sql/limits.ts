import { CLAIM_ASSIGNMENTS, CLAIM_SETTINGS, encodeClaimRow } from './claim.js';
import { diffMs, INDEX_PLANS, inIdRanges, NOW, toEpochMs, toInterval, VERSION } from './fragments.js';
import { returnLargePayloads } from './payloads.js';

const BACKFILL_BATCH_SIZE = 5_000;

/** Appending this to a name gives the lowest string that sorts after the name. */
const MIN_CHARACTER = `E'\\x01'`;

const selectRateUsage = (schema: string, group: string, scope: string): string => `(
  SELECT coalesce(sum(start_count), 0) AS started, ${diffMs('as_of', 'min(expires_at)')} AS frees_in_ms
  FROM ${schema}.rate_limit_bucket
  WHERE p_rate_scope = '${scope}' AND type = p_type AND group_key = ${group} AND expires_at > as_of) rate_usage`;

/** Lists up to `limit` groups that have a ready task, from `firstName` on, with one index probe for each. */
function listGroupNames(schema: string, firstName: string, limit: string, condition = 'true'): string {
  const selectNext = (minName: string): string => `(SELECT group_key FROM ${schema}.task
    WHERE type = p_type AND state = 'ready' AND group_key >= ${minName} AND worker IS NULL
    ORDER BY group_key, -priority DESC, id DESC LIMIT 1)`;
  return `ARRAY(WITH RECURSIVE ready_group (name) AS (
    SELECT ${selectNext(firstName)}
    UNION ALL SELECT ${selectNext(`name || ${MIN_CHARACTER}`)} FROM ready_group WHERE name IS NOT NULL AND ${condition})
    SELECT name FROM ready_group WHERE name IS NOT NULL AND ${condition} LIMIT ${limit})`;
}

/** BETWEEN keeps `type` in the sort order. With an equality, the planner could use the primary key instead. */
const fromOldestInGroup = (schema: string): string =>
  `FROM ${schema}.task WHERE group_key = current_group AND type BETWEEN p_type AND p_type ORDER BY type, id LIMIT p_limit`;

/** False for a task of the default group if an older task may not have been assigned to that group yet. */
const PRECEDES_UNGROUPED = `(current_group <> '' OR min_ungrouped_id IS NULL OR id < min_ungrouped_id)`;

const fromUngrouped = (schema: string): string =>
  `FROM ${schema}.task WHERE type = p_type AND state = current_state AND NOT grouped`;

export const fromRunning = (schema: string, runningIds: string): string =>
  `FROM ${schema}.task, ${inIdRanges(runningIds)} AND worker IS NOT NULL`;

/**
 * Encodes tasks as a space-separated list. A ready task of priority 0 is its id. Any other is `id:priority:flag`, where
 * the flag is `r` (ready), `c` (claimed) or `-` (neither).
 */
const encodeCandidates = (isReady = 'true', orderBy = ''): string => `string_agg(
  CASE WHEN priority = 0 AND worker IS NULL AND ${isReady} THEN id::text
  ELSE concat_ws(':', id, priority, CASE WHEN worker IS NOT NULL THEN 'c' WHEN ${isReady} THEN 'r' ELSE '-' END) END,
  ' ' ${orderBy})`;

export const defineLimitFunctions = (schema: string): string => `
-- Assigns one batch of the type's ungrouped tasks to the default group ''.
-- Returns the lowest id that may still be ungrouped, which is 0 if the batch was full.
CREATE OR REPLACE FUNCTION ${schema}.assign_default_group_${VERSION}(p_type text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  current_state ${schema}.state;
  assigned_count integer;
  min_ungrouped_id bigint;
BEGIN
  -- Each state is queried separately. With a list of states, the planner may read all of the type's index entries.
  FOREACH current_state IN ARRAY '{blocked,scheduled,ready}'::${schema}.state[] LOOP
    CONTINUE WHEN NOT EXISTS (SELECT ${fromUngrouped(schema)});
    UPDATE ${schema}.task SET grouped = true, group_key = '' WHERE ctid = ANY (ARRAY(
      SELECT ctid ${fromUngrouped(schema)} AND worker IS NULL LIMIT ${BACKFILL_BATCH_SIZE} FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS assigned_count = ROW_COUNT;
    IF assigned_count = ${BACKFILL_BATCH_SIZE} THEN RETURN 0; END IF;
    min_ungrouped_id := least(min_ungrouped_id, (SELECT min(id + 0) ${fromUngrouped(schema)}));
  END LOOP;
  RETURN min_ungrouped_id;
END $$;

CREATE OR REPLACE FUNCTION ${schema}.query_candidates_${VERSION}(p_type text, p_group_limit integer, p_after_group text,
  p_ordered boolean, p_limit integer, p_rate_scope text, p_clock_offset_ms double precision) RETURNS json
${INDEX_PLANS} AS $$
DECLARE
  as_of timestamptz := ${NOW} + ${toInterval('p_clock_offset_ms')};
  type_state ${schema}.task_type_state;
  total json;
  groups json;
  min_ungrouped_id bigint;
  group_names text[] COLLATE "C";
BEGIN
  SELECT * INTO type_state FROM ${schema}.task_type_state WHERE type = p_type;
  SELECT json_build_object('running', (SELECT count(*) ${fromRunning(schema, 'type_state.running_ids')}),
    'started', started, 'freesInMs', frees_in_ms) INTO total FROM ${selectRateUsage(schema, `''`, 'type')};

  IF type_state.paused THEN
    NULL;
  ELSIF p_group_limit IS NULL THEN
    SELECT json_build_array(json_build_object('name', '', 'running', 0, 'started', 0,
      'tasks', ${encodeCandidates(undefined, 'ORDER BY -priority, id')})) INTO groups
    FROM unnest('{f,t}'::boolean[]) is_grouped, LATERAL (
      SELECT id, priority, worker FROM ${schema}.task
      WHERE type = p_type AND state = 'ready' AND grouped = is_grouped AND worker IS NULL
      ORDER BY -priority, id LIMIT p_limit) ready
    HAVING count(*) > 0;
  ELSE
    min_ungrouped_id := ${schema}.assign_default_group_${VERSION}(p_type);
    group_names := ${listGroupNames(schema, `coalesce(p_after_group || ${MIN_CHARACTER}, '')`, 'p_group_limit')};
    IF p_after_group IS NOT NULL AND cardinality(group_names) < p_group_limit THEN
      group_names := group_names
        || ${listGroupNames(schema, `''`, 'p_group_limit - cardinality(group_names)', 'name <= p_after_group')};
    END IF;

    -- One statement, and so one snapshot, reads both the running tasks of a group and its next tasks.
    SELECT json_agg(json_build_object('name', current_group, 'running', coalesce((
        SELECT jsonb_object_agg(name, running_count) FROM (
          SELECT coalesce(group_key, '') AS name, count(*) AS running_count
          ${fromRunning(schema, `(SELECT running_ids FROM ${schema}.task_type_state WHERE type = p_type)`)} GROUP BY 1
        ) counts) -> current_group, '0'),
      'started', started, 'freesInMs', frees_in_ms, 'tasks', CASE WHEN p_ordered THEN (
        SELECT ${encodeCandidates(`state = 'ready' AND ${PRECEDES_UNGROUPED}`)} FROM (
          SELECT id, priority, state, worker ${fromOldestInGroup(schema)}) oldest
      ) ELSE (
        SELECT ${encodeCandidates()} FROM (
          SELECT id, priority, worker FROM ${schema}.task
          WHERE type = p_type AND state = 'ready' AND group_key BETWEEN current_group AND current_group AND worker IS NULL
          ORDER BY group_key DESC, -priority, id LIMIT p_limit) ready
      ) END)) INTO groups
    FROM unnest(group_names) current_group, LATERAL ${selectRateUsage(schema, 'current_group', 'group')};
  END IF;
  RETURN json_build_object('version', coalesce(type_state.version, 0), 'total', total, 'groups', coalesce(groups, '[]'),
    'backfillPending', min_ungrouped_id = 0);
END $$;

-- Returns a row for each of p_groups with its oldest tasks, whether or not they are ready.
CREATE OR REPLACE FUNCTION ${schema}.list_groups_${VERSION}(p_type text, p_groups text[], p_limit integer)
RETURNS TABLE (ids text, priorities json) ${INDEX_PLANS} AS $$
DECLARE
  min_ungrouped_id bigint := CASE WHEN '' = ANY (p_groups) THEN ${schema}.assign_default_group_${VERSION}(p_type) END;
BEGIN
  RETURN QUERY SELECT list.* FROM unnest(p_groups) WITH ORDINALITY requested (current_group, group_index), LATERAL (
    SELECT string_agg(id::text, ','), json_object_agg(id, priority) FILTER (WHERE priority <> 0)
    FROM (SELECT id, priority ${fromOldestInGroup(schema)}) oldest WHERE ${PRECEDES_UNGROUPED}) list
  ORDER BY group_index;
END $$;

-- Returns no row if the type's version is not p_version, or on a lock timeout. Large payloads have batch_id 0.
CREATE OR REPLACE FUNCTION ${schema}.claim_if_version_${VERSION}(p_worker text, p_type text, p_version bigint,
  p_ids int8multirange, p_rate_scope text, p_window_ms double precision, p_step_ms double precision,
  p_clock_offset_ms double precision, p_inline_bytes integer, p_settled_ids int8multirange)
RETURNS TABLE (batch_id bigint, claimed_at bigint, encoded_rows text) ${CLAIM_SETTINGS} SET lock_timeout = '100ms' AS $$
DECLARE
  claimed_ids bigint[];
  large_payload_ids bigint[];
  group_names text[];
  previous_ids int8multirange;
BEGIN
  INSERT INTO ${schema}.task_type_state AS stored (type, version) VALUES (p_type, 1)
  ON CONFLICT (type) DO UPDATE SET version = stored.version + 1 WHERE stored.version = p_version AND NOT stored.paused
  RETURNING running_ids INTO previous_ids;
  IF NOT FOUND THEN RETURN; END IF;
  IF p_settled_ids IS NOT NULL THEN previous_ids := previous_ids - p_settled_ids;
  ELSE SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') INTO previous_ids ${fromRunning(schema, 'previous_ids')};
  END IF;

  -- The version check excludes other claims, so most rows need no lock before the update. A row whose xmax is set may
  -- be locked by an open transaction, and is skipped if it is.
  WITH claimed AS (
    UPDATE ${schema}.task t SET ${CLAIM_ASSIGNMENTS}
    FROM ${inIdRanges('p_ids')} AND state::text = 'ready' AND worker IS NULL
      AND (t.xmax = 0 OR EXISTS (SELECT FROM ${schema}.task WHERE ctid = t.ctid FOR UPDATE SKIP LOCKED))
    RETURNING id, group_key, payload = '' AS is_large_payload, ${encodeClaimRow('p_inline_bytes')} AS encoded_row
  ) SELECT array_agg(id), array_agg(group_key) FILTER (WHERE p_rate_scope IS NOT NULL),
    string_agg(encoded_row, E'\\n'), array_agg(id) FILTER (WHERE is_large_payload)
  INTO claimed_ids, group_names, encoded_rows, large_payload_ids FROM claimed;

  IF claimed_ids IS NOT NULL THEN
    batch_id := ${schema}.record_claim_batch_${VERSION}(p_worker, claimed_ids);
    UPDATE ${schema}.task_type_state SET running_ids = previous_ids + p_ids WHERE type = p_type;
  END IF;
  IF p_rate_scope IS NOT NULL THEN
    INSERT INTO ${schema}.rate_limit_bucket AS bucket
    SELECT p_type, CASE WHEN p_rate_scope = 'group' THEN name ELSE '' END,
      to_timestamp(ceil((${toEpochMs(NOW)} + p_clock_offset_ms + p_window_ms) / p_step_ms) * p_step_ms / 1000), count(*)
    FROM unnest(group_names) name GROUP BY 2
    ON CONFLICT (type, group_key, expires_at) DO UPDATE SET start_count = bucket.start_count + excluded.start_count;
  END IF;
  claimed_at := ${toEpochMs(NOW)};
  RETURN NEXT;
  ${returnLargePayloads(schema, '0::bigint')}
EXCEPTION WHEN lock_not_available THEN
  RETURN;
END $$;
`;
