import { formatDependencyFailure } from '../../../core/dependency-policy.js';
import { buildNotification, diffMs, getPendingState, INDEX_PLANS, NOW, quoteLiteral, VERSION } from './fragments.js';

const SWEEP_PAGE_SIZE = 500;
const MAX_BIGINT = '9223372036854775807';

/** One statement, and so one snapshot, reads both tables. A parent that finishes concurrently is in one of them. */
const fromParents = (schema: string, condition: string): string => `FROM (
  SELECT parent, coalesce((SELECT 'unfinished' FROM ${schema}.task WHERE id = parent),
    (SELECT status::text FROM ${schema}.history WHERE id = parent), 'deleted') AS status
  FROM ${schema}.dependency WHERE child = dependent.id AND ${condition} ORDER BY parent DESC) parents`;

export const defineDependencyFunctions = (schema: string): string => `
-- This is the SQL form of decideDependency in core/dependency-policy.ts. A blocked task watches one parent at a time,
-- task.waits_for, from the highest id down, so a fan-in reads each parent about once. 0 means that none is chosen yet.
-- With p_sweep_after, it also checks the next page of watched parents, in case the end of one was not reported.
CREATE OR REPLACE FUNCTION ${schema}.resolve_dependents_${VERSION}(p_parent_ids bigint[], p_sweep_after bigint,
  p_limit integer) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  dependent record;
  blocker record;
  checked_count integer := 0;
  cancelled_ids text[] := '{}';
  ready_types text[] := '{}';
  min_ready_id bigint;
  due_at timestamptz;
  watched_parent_ids bigint[] := '{}';
  timed_out boolean := false;
BEGIN
  FOR i IN 1..${SWEEP_PAGE_SIZE} LOOP
    EXIT WHEN p_sweep_after IS NULL;
    p_sweep_after := (SELECT waits_for FROM ${schema}.task WHERE waits_for > p_sweep_after ORDER BY waits_for LIMIT 1);
    p_parent_ids := p_parent_ids || p_sweep_after;
  END LOOP;
  p_parent_ids := ARRAY(SELECT parent FROM unnest(p_parent_ids || 0::bigint) parent
    WHERE (SELECT id FROM ${schema}.task WHERE id = parent) IS NULL);

  FOR dependent IN SELECT id, type, run_at, waits_for, runs_anyway FROM ${schema}.task WHERE waits_for = ANY (p_parent_ids)
    LIMIT p_limit FOR UPDATE SKIP LOCKED
  LOOP
    -- A task may have a very large number of parents, so p_limit alone does not bound the duration.
    timed_out := checked_count > 0 AND clock_timestamp() > ${NOW} + interval '250 milliseconds';
    EXIT WHEN timed_out;
    checked_count := checked_count + 1;
    SELECT NULL::bigint AS parent, NULL::text AS status INTO blocker;
    IF dependent.waits_for = 0 AND dependent.runs_anyway IS NOT TRUE THEN
      SELECT * INTO blocker ${fromParents(schema, 'true')} WHERE status NOT IN ('unfinished', 'COMPLETED') LIMIT 1;
    END IF;
    IF blocker.parent IS NULL THEN
      SELECT * INTO blocker ${fromParents(schema, `parent <= coalesce(nullif(dependent.waits_for, 0), ${MAX_BIGINT})`)}
      WHERE status <> 'COMPLETED' AND (status = 'unfinished' OR dependent.runs_anyway IS NOT TRUE) LIMIT 1;
    END IF;
    -- An admin may have retried a failed parent since it was checked.
    IF blocker.parent IS NULL AND dependent.runs_anyway AND dependent.waits_for <> 0 THEN
      SELECT * INTO blocker ${fromParents(schema, 'parent > dependent.waits_for')} WHERE status = 'unfinished' LIMIT 1;
    END IF;

    IF blocker.parent IS NULL THEN
      UPDATE ${schema}.task SET waits_for = NULL, state = ${getPendingState(schema, 'run_at')} WHERE id = dependent.id;
      IF dependent.run_at > ${NOW} THEN due_at := least(due_at, dependent.run_at); END IF;
      min_ready_id := least(min_ready_id, dependent.id);
      IF dependent.type <> ALL (ready_types) THEN ready_types := ready_types || dependent.type; END IF;
    ELSIF blocker.status = 'unfinished' THEN
      UPDATE ${schema}.task SET waits_for = blocker.parent WHERE id = dependent.id;
      watched_parent_ids := watched_parent_ids || blocker.parent;
    ELSE
      PERFORM ${schema}.archive_task_${VERSION}(dependent.id, 'CANCELLED', NULL,
        format(${quoteLiteral(formatDependencyFailure('%1$s', '%2$s'))}, blocker.parent, blocker.status), NULL, NULL);
      cancelled_ids := cancelled_ids || dependent.id::text;
    END IF;
  END LOOP;
  RETURN json_build_object('cancelledIds', cancelled_ids, 'recheckIds', watched_parent_ids::text[],
    'hasReleasedTasks', min_ready_id IS NOT NULL, 'hasMore', timed_out OR checked_count = p_limit,
    'sweepCursor', p_sweep_after::text,
    'notification', ${buildNotification('ready_types', 'min_ready_id', diffMs(NOW, 'due_at'))});
END $$;
`;
