import { dependencyLock, INDEX_PLANS, ms, msBetween, NOW, waitingState } from './fragments.js';

const deletePiece = (s: string, table: string, expired: string): string => `
  DELETE FROM ${s}.${table} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM ${s}.${table} WHERE ${expired} LIMIT p_limit FOR UPDATE SKIP LOCKED));
  GET DIAGNOSTICS deleted = ROW_COUNT;
  more := more OR deleted = p_limit`;

const WANTED = '(p_types IS NULL OR type = ANY (p_types))';

const scheduleDue = (asOf: string): string =>
  `NOT paused AND next_at <= ${asOf} AND ${WANTED} AND (left(name, 1) <> '@' OR name = ANY (p_declared))`;

const EXPIRED = `expires_at AT TIME ZONE 'UTC' < ${NOW} AT TIME ZONE 'UTC'`;

const notAwaited = (s: string): string => `NOT EXISTS (
  SELECT FROM ${s}.dependency d WHERE -d.parent = -h.id AND (SELECT id FROM ${s}.task WHERE id = d.child) IS NOT NULL OFFSET 0)`;

/** One statement, and so one snapshot, reads both tables: a parent that is just finishing is in one of them. */
const parents = (s: string, which: string): string => `(
  SELECT parent, coalesce((SELECT 'unfinished' FROM ${s}.task WHERE id = parent),
    (SELECT status::text FROM ${s}.history WHERE id = parent), 'deleted') AS status
  FROM ${s}.dependency WHERE child = c.id AND ${which} ORDER BY parent DESC) p`;

export const maintenance = (s: string): string => `
CREATE FUNCTION ${s}.advance(p_declared text[], p_skew_ms double precision, p_types text[], p_limit integer,
  p_gated text[] DEFAULT NULL) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  as_of timestamptz := ${NOW} + ${ms('p_skew_ms')};
  moved record;
BEGIN
  WITH due AS (
    UPDATE ${s}.task SET state = 'ready' WHERE ctid = ANY (ARRAY(
      SELECT ctid FROM ${s}.task WHERE state = 'scheduled' AND run_at <= as_of AND ${WANTED}
      ORDER BY run_at LIMIT p_limit FOR UPDATE SKIP LOCKED))
    RETURNING id, type
  ), by_type AS (SELECT type, count(*) AS n, min(id) AS lowest FROM due GROUP BY type)
  SELECT coalesce(sum(n), 0) AS n, coalesce(array_agg(type), '{}') AS types, min(lowest) AS lowest INTO moved FROM by_type;

  RETURN json_build_object('types', moved.types, 'floor', moved.lowest::text, 'more', moved.n = p_limit,
    'nextDueInMs', ${msBetween(
      'as_of',
      `least(
      (SELECT run_at FROM ${s}.task WHERE state = 'scheduled' AND run_at > as_of AND ${WANTED} ORDER BY run_at LIMIT 1),
      (SELECT next_at FROM ${s}.schedule WHERE NOT paused AND next_at > as_of AND ${WANTED} ORDER BY next_at LIMIT 1))`,
    )},
    'gatedTasks', EXISTS (SELECT FROM unnest(p_gated) g, LATERAL (
      -- From the far end, since a drain leaves its dead entries at the near one.
      SELECT FROM ${s}.task WHERE type = g AND state = 'ready' ORDER BY grouped DESC, -priority DESC, id DESC LIMIT 1) ready),
    'schedulesDue', EXISTS (SELECT FROM ${s}.schedule WHERE ${scheduleDue('as_of')}),
    'blockedTasks', EXISTS (SELECT FROM ${s}.task WHERE waits_for IS NOT NULL),
    'silentWorkers', EXISTS (SELECT FROM ${s}.worker WHERE id > '' AND seen_at + lease < ${NOW}));
END $$;

-- A blocked task watches one parent at a time, from the highest id down, so a fan-in looks at each parent about once.
-- With p_sweep_after, this also checks the next 500 watched parents, in case word of their end was lost.
CREATE FUNCTION ${s}.unblock(p_finished bigint[], p_sweep_after bigint, p_limit integer) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  c record;
  obstacle record;
  looked_at integer := 0;
  cancelled text[] := '{}';
  ready_types text[] := '{}';
  lowest_ready bigint;
  due timestamptz;
  watched bigint[] := '{}';
  out_of_time boolean := false;
BEGIN
  FOR i IN 1..500 LOOP
    EXIT WHEN p_sweep_after IS NULL;
    p_sweep_after := (SELECT waits_for FROM ${s}.task WHERE waits_for > p_sweep_after ORDER BY waits_for LIMIT 1);
    p_finished := p_finished || p_sweep_after;
  END LOOP;
  p_finished := ARRAY(SELECT f FROM unnest(p_finished || 0::bigint) f WHERE (SELECT id FROM ${s}.task WHERE id = f) IS NULL);

  FOR c IN SELECT id, type, run_at, waits_for, runs_anyway FROM ${s}.task WHERE waits_for = ANY (p_finished)
    LIMIT p_limit FOR UPDATE SKIP LOCKED
  LOOP
    -- Each may have 200,000 parents, so a count alone does not bound the statement.
    out_of_time := looked_at > 0 AND clock_timestamp() > ${NOW} + interval '250 milliseconds';
    EXIT WHEN out_of_time;
    looked_at := looked_at + 1;
    SELECT NULL::bigint AS parent, NULL::text AS status INTO obstacle;
    IF c.waits_for = 0 AND c.runs_anyway IS NOT TRUE THEN
      SELECT * INTO obstacle FROM ${parents(s, 'true')} WHERE status NOT IN ('unfinished', 'COMPLETED') LIMIT 1;
    END IF;
    IF obstacle.parent IS NULL THEN
      SELECT * INTO obstacle FROM ${parents(s, 'parent <= coalesce(nullif(c.waits_for, 0), 9223372036854775807)')}
      WHERE status <> 'COMPLETED' AND (status = 'unfinished' OR c.runs_anyway IS NOT TRUE) LIMIT 1;
    END IF;
    -- A failed parent that was passed may have been retried since.
    IF obstacle.parent IS NULL AND c.runs_anyway AND c.waits_for <> 0 THEN
      SELECT * INTO obstacle FROM ${parents(s, 'parent > c.waits_for')} WHERE status = 'unfinished' LIMIT 1;
    END IF;

    IF obstacle.parent IS NULL THEN
      UPDATE ${s}.task SET waits_for = NULL, state = ${waitingState(s, 'run_at')} WHERE id = c.id;
      IF c.run_at > ${NOW} THEN due := least(due, c.run_at); END IF;
      lowest_ready := least(lowest_ready, c.id);
      IF c.type <> ALL (ready_types) THEN ready_types := ready_types || c.type; END IF;
    ELSIF obstacle.status = 'unfinished' THEN
      UPDATE ${s}.task SET waits_for = obstacle.parent WHERE id = c.id;
      watched := watched || obstacle.parent;
    ELSE
      PERFORM ${s}.finish(c.id, 'CANCELLED', NULL,
        format('Task %s, which this task had to wait for, ended as %s', obstacle.parent, obstacle.status), NULL, NULL);
      cancelled := cancelled || c.id::text;
    END IF;
  END LOOP;
  RETURN json_build_object('cancelled', cancelled, 'watched', watched::text[], 'more', out_of_time OR looked_at = p_limit,
    'sweptTo', p_sweep_after::text, 'types', ready_types, 'floor', lowest_ready::text, 'dueInMs', ${msBetween(NOW, 'due')});
END $$;

-- p_retention maps a status to milliseconds. Looks at p_limit expired tasks past p_resume, which is where the last call
-- stopped, so that 100,000 awaited parents are passed once and not by each piece.
CREATE FUNCTION ${s}.prune(p_retention json, p_fence_ms double precision, p_activity_ms double precision, p_limit integer,
  p_resume json DEFAULT NULL) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  kept record;
  here text COLLATE "C";
  expired bigint[];
  apart bigint[];
  past ${s}.history := json_populate_record(NULL::${s}.history, p_resume);
  stopped_at timestamptz;
  room integer := p_limit;
  deleted integer;
  more boolean := false;
  -- An uncommitted enqueue may depend on any task that finished since its transaction began.
  horizon timestamptz := (
    SELECT min(a.xact_start) FROM pg_locks l, LATERAL pg_stat_get_activity(l.pid) a
    WHERE l.locktype = 'advisory' AND (l.classid::integer, l.objid::integer) = (${dependencyLock(s)}));
BEGIN
  FOR kept IN SELECT key::${s}.finished_status AS status, least(${NOW} - ${ms('value::double precision')}, horizon) AS since
    FROM json_each_text(p_retention) ORDER BY 1
  LOOP
    EXIT WHEN room = 0;
    CONTINUE WHEN kept.status < past.status;
    here := CASE WHEN kept.status = past.status THEN past.type ELSE '' END;
    WHILE room > 0 LOOP
      IF (kept.status, here) IS DISTINCT FROM (past.status, past.type) THEN
        SELECT type INTO here FROM ${s}.history WHERE status = kept.status AND type > here ORDER BY type LIMIT 1;
        EXIT WHEN NOT FOUND;
        past := NULL;
      END IF;
      SELECT array_agg(id), max(finished_at) INTO expired, stopped_at FROM (
        SELECT id, finished_at FROM ${s}.history WHERE status = kept.status AND type = here AND finished_at < kept.since
          AND (finished_at, id) > (coalesce(past.finished_at, '-infinity'), coalesce(past.id, 0))
        ORDER BY finished_at, id LIMIT room) oldest;
      past := NULL;
      CONTINUE WHEN expired IS NULL;
      room := room - cardinality(expired);
      p_resume := json_build_object('status', kept.status, 'type', here, 'finished_at', stopped_at,
        'id', expired[cardinality(expired)]::text);
      expired := ARRAY(SELECT id FROM ${s}.history h
        WHERE id = ANY (expired) AND finished_at + interval '0' < kept.since AND ${notAwaited(s)} FOR UPDATE SKIP LOCKED);
      -- Checked again, now that the rows are locked: a child may have committed in between.
      WITH gone AS (DELETE FROM ${s}.history h WHERE id = ANY (expired) AND ${notAwaited(s)} RETURNING id, payload)
      SELECT array_agg(id), array_agg(id) FILTER (WHERE payload = '') INTO expired, apart FROM gone;
      DELETE FROM ${s}.dependency WHERE child = ANY (expired);
      DELETE FROM ${s}.large_payload WHERE task_id = ANY (apart);
    END LOOP;
  END LOOP;
  ${deletePiece(s, 'outcome', `fenced_at < ${NOW} - ${ms('p_fence_ms')}`)};
  ${deletePiece(s, 'activity', `at < ${NOW} - ${ms('p_activity_ms')}`)};
  ${deletePiece(s, 'held_key', EXPIRED)};
  ${deletePiece(s, 'rate_start', EXPIRED)};
  RETURN json_build_object('more', more OR room = 0, 'resume', CASE WHEN room = 0 THEN p_resume END);
END $$;

-- Schedules whose slot has come and whose last task has finished.
CREATE FUNCTION ${s}.due_schedules(p_declared text[], p_as_of timestamptz, p_types text[], p_limit integer,
  p_after_at timestamptz DEFAULT '-infinity', p_after_name text DEFAULT '')
RETURNS SETOF ${s}.schedule ${INDEX_PLANS} AS $$
BEGIN
  RETURN QUERY SELECT * FROM ${s}.schedule due WHERE ${scheduleDue('p_as_of')}
    AND (next_at, name) > (p_after_at, p_after_name)
    AND (SELECT id FROM ${s}.task WHERE key = '@schedule:' || due.name LIMIT 1) IS NULL
  ORDER BY next_at, name LIMIT p_limit;
END $$;

CREATE FUNCTION ${s}.fire(p_firings json) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  f record;
  added record;
  moved integer := 0;
  lowest bigint;
BEGIN
  FOR f IN SELECT * FROM json_to_recordset(p_firings) AS (name text, "from" timestamptz, "to" timestamptz, task json) LOOP
    PERFORM FROM ${s}.schedule WHERE name = f.name AND next_at = f."from" AND paused IS NOT TRUE FOR UPDATE SKIP LOCKED;
    CONTINUE WHEN NOT FOUND;
    moved := moved + 1;
    SELECT NULL::bigint AS task_id, false AS created INTO added;
    IF f.task IS NOT NULL THEN
      added := ${s}.add_one(json_populate_record(NULL::${s}.new_task, f.task), nextval('${s}.task_id'));
      lowest := least(lowest, added.task_id);
    END IF;
    UPDATE ${s}.schedule SET next_at = f."to",
      last_at = CASE WHEN added.created THEN (f.task ->> 'run_at')::timestamptz ELSE last_at END,
      last_task_id = CASE WHEN added.created THEN added.task_id ELSE last_task_id END
    WHERE name = f.name;
  END LOOP;
  RETURN json_build_object('moved', moved, 'floor', lowest::text);
END $$;
`;
