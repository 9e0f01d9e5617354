import { CLAIMED, claimLine } from './claim.js';
import { epochMs, INDEX_PLANS, inRuns, ms, msBetween, NOW, ROOM_FOR_PAYLOADS } from './fragments.js';
import { returnLarge } from './payloads.js';

const LOWEST_CHARACTER = `E'\\x01'`;

const starts = (s: string, group: string, scope: string): string => `(
  SELECT coalesce(sum(starts), 0) AS started, ${msBetween('as_of', 'min(expires_at)')} AS frees_in_ms FROM ${s}.rate_start
  WHERE p_rate_scope = '${scope}' AND type = p_type AND group_key = ${group} AND expires_at > as_of) rate`;

/** The names of up to `count` groups that have a ready task, from `first` on, at one index probe for each. */
const groupsFrom = (s: string, first: string, count: string, until = 'true'): string => {
  const next = (from: string): string => `(SELECT group_key FROM ${s}.task
    WHERE type = p_type AND state = 'ready' AND group_key >= ${from} AND worker IS NULL
    ORDER BY group_key, -priority DESC, id DESC LIMIT 1)`;
  return `ARRAY(WITH RECURSIVE found (name) AS (
    SELECT ${next(first)} UNION ALL SELECT ${next(`name || ${LOWEST_CHARACTER}`)} FROM found WHERE name IS NOT NULL AND ${until})
    SELECT name FROM found WHERE name IS NOT NULL AND ${until} LIMIT ${count})`;
};

/** With an equality for the type, the primary key would give this order too. */
const oldestHere = (s: string): string =>
  `${s}.task WHERE group_key = here AND type BETWEEN p_type AND p_type ORDER BY type, id LIMIT p_limit`;

/** No older task of the group '' is still outside it. */
const NONE_OUTSIDE = `(here <> '' OR outside IS NULL OR id < outside)`;

const ungrouped = (s: string): string => `${s}.task WHERE type = p_type AND state = waiting AND NOT grouped`;

const stillRunning = (s: string, admitted: string): string => `${s}.task, ${inRuns(admitted)} AND worker IS NOT NULL`;

/**
 * Ids with spaces between. Unless a task is ready and of priority 0, its id is followed by its priority and by whether
 * it is ready (r), claimed (c) or neither (-), with colons between.
 */
const candidates = (ready = 'true', order = ''): string => `string_agg(
  CASE WHEN priority = 0 AND worker IS NULL AND ${ready} THEN id::text
  ELSE concat_ws(':', id, priority, CASE WHEN worker IS NOT NULL THEN 'c' WHEN ${ready} THEN 'r' ELSE '-' END) END, ' ' ${order})`;

/**
 * Claims those of `p_ids` that are ready, into `taken`, `lines`, `large` and, if `named`, their groups into `names`. No other
 * claim can want them, so the update is the only lock that most rows need. One whose xmax is set may be locked by an open
 * transaction, and is skipped if so.
 */
const claimIds = (s: string, named: string): string => `WITH claimed AS (
    UPDATE ${s}.task t SET ${CLAIMED} FROM ${inRuns('p_ids')} AND state::text = 'ready' AND worker IS NULL
      AND (t.xmax = 0 OR EXISTS (SELECT FROM ${s}.task WHERE ctid = t.ctid FOR UPDATE SKIP LOCKED))
    RETURNING id, group_key, payload = '' AS apart, ${claimLine('p_inline')} AS line
  ) SELECT array_agg(id), array_agg(group_key) FILTER (WHERE ${named}),
    string_agg(line, E'\\n'), array_agg(id) FILTER (WHERE apart) INTO taken, names, lines, large FROM claimed;`;

export const limits = (s: string): string => `
-- Puts a piece of the type's ungrouped tasks in the group ''. Returns the lowest id that may still be outside it.
CREATE FUNCTION ${s}.adopt_ungrouped(p_type text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
  waiting ${s}.state;
  adopted integer;
  lowest bigint;
BEGIN
  -- A state at a time: with a list of them, the planner may read all of the type's index entries.
  FOREACH waiting IN ARRAY '{blocked,scheduled,ready}'::${s}.state[] LOOP
    CONTINUE WHEN NOT EXISTS (SELECT FROM ${ungrouped(s)});
    UPDATE ${s}.task SET grouped = true, group_key = ''
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM ${ungrouped(s)} AND worker IS NULL LIMIT 5000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS adopted = ROW_COUNT;
    IF adopted = 5000 THEN RETURN 0; END IF;
    lowest := least(lowest, (SELECT min(id + 0) FROM ${ungrouped(s)}));
  END LOOP;
  RETURN lowest;
END $$;

CREATE FUNCTION ${s}.survey(p_type text, p_groups integer, p_after text, p_ordered boolean, p_limit integer,
  p_rate_scope text, p_skew_ms double precision) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  as_of timestamptz := ${NOW} + ${ms('p_skew_ms')};
  type_gate ${s}.gate;
  total json;
  groups json;
  outside bigint;
  names text[] COLLATE "C";
BEGIN
  SELECT * INTO type_gate FROM ${s}.gate WHERE type = p_type;
  SELECT json_build_object('running', (SELECT count(*) FROM ${stillRunning(s, 'type_gate.admitted')}),
    'started', started, 'freesInMs', frees_in_ms) INTO total FROM ${starts(s, `''`, 'type')};

  IF type_gate.paused THEN
    NULL;
  ELSIF p_groups IS NULL THEN
    SELECT json_build_array(json_build_object('name', '', 'running', 0, 'started', 0,
      'tasks', ${candidates(undefined, 'ORDER BY -priority, id')})) INTO groups
    FROM unnest('{f,t}'::boolean[]) g, LATERAL (
      SELECT id, priority, worker FROM ${s}.task WHERE type = p_type AND state = 'ready' AND grouped = g AND worker IS NULL
      ORDER BY -priority, id LIMIT p_limit) ready
    HAVING count(*) > 0;
  ELSE
    outside := ${s}.adopt_ungrouped(p_type);
    names := ${groupsFrom(s, `coalesce(p_after || ${LOWEST_CHARACTER}, '')`, 'p_groups')};
    IF p_after IS NOT NULL AND cardinality(names) < p_groups THEN
      names := names || ${groupsFrom(s, `''`, 'p_groups - cardinality(names)', 'name <= p_after')};
    END IF;

    -- One snapshot tells what runs in a group and what comes next in it.
    SELECT json_agg(json_build_object('name', here, 'running', coalesce((
        SELECT jsonb_object_agg(name, n) FROM (SELECT coalesce(group_key, '') AS name, count(*) AS n
          FROM ${stillRunning(s, `(SELECT admitted FROM ${s}.gate WHERE type = p_type)`)} GROUP BY 1) counts) -> here, '0'),
      'started', started, 'freesInMs', frees_in_ms, 'tasks', CASE WHEN p_ordered THEN (
        SELECT ${candidates(`state = 'ready' AND ${NONE_OUTSIDE}`)} FROM (
          SELECT id, priority, state, worker FROM ${oldestHere(s)}) oldest
      ) ELSE (
        SELECT ${candidates()} FROM (
          SELECT id, priority, worker FROM ${s}.task
          WHERE type = p_type AND state = 'ready' AND group_key BETWEEN here AND here AND worker IS NULL
          ORDER BY group_key DESC, -priority, id LIMIT p_limit) ready
      ) END)) INTO groups
    FROM unnest(names) here, LATERAL ${starts(s, 'here', 'group')};
  END IF;
  RETURN json_build_object('version', coalesce(type_gate.version, 0), 'total', total, 'groups', coalesce(groups, '[]'),
    'adopting', outside = 0);
END $$;

-- A row for each of the groups: its oldest tasks, ready or not.
CREATE FUNCTION ${s}.list_groups(p_type text, p_groups text[], p_limit integer)
RETURNS TABLE (ids text, priorities json) ${INDEX_PLANS} AS $$
DECLARE outside bigint := CASE WHEN '' = ANY (p_groups) THEN ${s}.adopt_ungrouped(p_type) END;
BEGIN
  RETURN QUERY SELECT list.* FROM unnest(p_groups) WITH ORDINALITY g (here, n), LATERAL (
    SELECT string_agg(id::text, ','), json_object_agg(id, priority) FILTER (WHERE priority <> 0)
    FROM (SELECT id, priority FROM ${oldestHere(s)}) oldest WHERE ${NONE_OUTSIDE}) list
  ORDER BY n;
END $$;

-- Returns no row if the type's version has moved on, or a lock was in the way. Large payloads have the receipt 0.
CREATE FUNCTION ${s}.admit(p_worker text, p_type text, p_version bigint, p_ids int8multirange, p_rate_scope text,
  p_window_ms double precision, p_step_ms double precision, p_skew_ms double precision, p_inline integer,
  p_settled int8multirange)
RETURNS TABLE (receipt bigint, claimed_at bigint, lines text) ${INDEX_PLANS} ${ROOM_FOR_PAYLOADS}
SET lock_timeout = '100ms' AS $$
DECLARE
  taken bigint[];
  large bigint[];
  names text[];
  earlier int8multirange;
BEGIN
  INSERT INTO ${s}.gate AS g (type, version) VALUES (p_type, 1)
  ON CONFLICT (type) DO UPDATE SET version = g.version + 1 WHERE g.version = p_version AND NOT g.paused
  RETURNING admitted INTO earlier;
  IF NOT FOUND THEN RETURN; END IF;
  IF p_settled IS NOT NULL THEN earlier := earlier - p_settled;
  ELSE SELECT coalesce(range_agg(int8range(id, id + 1)), '{}') INTO earlier FROM ${stillRunning(s, 'earlier')};
  END IF;

  ${claimIds(s, 'p_rate_scope IS NOT NULL')}
  IF taken IS NOT NULL THEN
    receipt := ${s}.sign_receipt(p_worker, taken);
    UPDATE ${s}.gate SET admitted = earlier + p_ids WHERE type = p_type;
  END IF;
  IF p_rate_scope IS NOT NULL THEN
    INSERT INTO ${s}.rate_start AS r
    SELECT p_type, CASE WHEN p_rate_scope = 'group' THEN name ELSE '' END,
      to_timestamp(ceil((${epochMs(NOW)} + p_skew_ms + p_window_ms) / p_step_ms) * p_step_ms / 1000), count(*)
    FROM unnest(names) name GROUP BY 2
    ON CONFLICT (type, group_key, expires_at) DO UPDATE SET starts = r.starts + excluded.starts;
  END IF;
  claimed_at := ${epochMs(NOW)};
  RETURN NEXT;
  ${returnLarge(s, '0::bigint', 'large')}
EXCEPTION WHEN lock_not_available THEN
  RETURN;
END $$;

-- Completes tasks and, if that is all of them, claims their successors. The first row's lines are what complete() said,
-- and the other rows are as admit()'s. The gate is locked last, so that two handovers can work side by side.
CREATE FUNCTION ${s}.hand_over(p_claim integer, p_count integer, p_firsts bigint[], p_lasts bigint[], p_results text,
  p_committed boolean, p_worker text, p_type text, p_version bigint, p_ids int8multirange, p_inline integer)
RETURNS TABLE (receipt bigint, claimed_at bigint, lines text) ${INDEX_PLANS} ${ROOM_FOR_PAYLOADS}
SET lock_timeout = '100ms' AS $$
DECLARE
  settled int8multirange := (SELECT range_agg(int8range(first, last + 1)) FROM unnest(p_firsts, p_lasts) run (first, last));
  taken bigint[];
  large bigint[];
  names text[];
BEGIN
  lines := ${s}.complete(p_claim, p_count, p_firsts, p_lasts, p_results, p_committed);
  RETURN NEXT;
  IF lines::json ->> 'done' IS NOT NULL THEN RETURN; END IF;
  BEGIN
    ${claimIds(s, 'false')}
    IF taken IS NULL THEN RETURN; END IF;
    receipt := ${s}.sign_receipt(p_worker, taken);
    UPDATE ${s}.gate SET admitted = admitted - settled + p_ids WHERE type = p_type AND reordered <= p_version AND NOT paused
    RETURNING ${epochMs(NOW)} INTO STRICT claimed_at;
  EXCEPTION WHEN lock_not_available OR no_data_found THEN
    RETURN;
  END;
  RETURN NEXT;
  ${returnLarge(s, '0::bigint', 'large')}
END $$;
`;
