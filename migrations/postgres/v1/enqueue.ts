import { dependencyLock, INDEX_PLANS, ms, msBetween, NOW, waitingState } from './fragments.js';
import { isLarge, storedPayload } from './payloads.js';

const RUN_AT = `coalesce(t.run_at, ${NOW} + ${ms('coalesce(t.delay_ms, 0)')})`;

/** Inserts `t`, a new_task. */
const insertTask = (s: string, id: string, payload: string, follows: string, waitsFor: string): string => `
  INSERT INTO ${s}.task (id, run_at, created_at, priority, claim, state, grouped, type, payload, retries, group_key,
    ref_table, ref_id, key, follows, unique_for, waits_for, runs_anyway, context)
  SELECT ${id}, ${RUN_AT}, ${NOW}, coalesce(t.priority, 0), 0,
    CASE WHEN ${waitsFor} IS NULL THEN ${waitingState(s, RUN_AT)} ELSE 'blocked' END,
    t.group_key IS NOT NULL, t.type, ${payload}, t.retries, t.group_key,
    t.ref_table, t.ref_id, t.key, ${follows}, ${ms('t.unique_for_ms')}, ${waitsFor}, t.runs_anyway, t.context`;

export const enqueue = (s: string): string => `
CREATE TYPE ${s}.new_task AS (
  type text COLLATE "C", payload text, run_at timestamptz, delay_ms double precision, priority integer, retries integer,
  ref_table text, ref_id text, group_key text, context text, key text COLLATE "C", unique_for_ms double precision,
  debounce boolean, max_wait_ms double precision, after bigint[], runs_anyway boolean
);

-- Tasks with options, but with no key or dependency.
CREATE FUNCTION ${s}.add_independent(p_tasks json) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE answer json;
BEGIN
  WITH added AS (
    ${insertTask(s, 't.id', storedPayload(s, 't.id', 't.payload'), 'NULL', 'NULL::bigint')}
    FROM (SELECT *, nextval('${s}.task_id') AS id FROM json_populate_recordset(NULL::${s}.new_task, p_tasks)) t
    RETURNING id, run_at, state
  ) SELECT json_build_object('ids', array_agg(id::text),
      'dueInMs', ${msBetween(NOW, `min(run_at) FILTER (WHERE state = 'scheduled')`)})
    INTO answer FROM added;
  RETURN answer;
END $$;

-- Any one task. It takes the id p_id if it is created.
CREATE FUNCTION ${s}.add_one(t ${s}.new_task, p_id bigint, OUT task_id bigint, OUT created boolean)
LANGUAGE plpgsql AS $$
DECLARE
  predecessor bigint;
  watched bigint;
  running boolean;
  due timestamptz;
BEGIN
  created := false;
  LOOP
    predecessor := CASE WHEN t.key IS NOT NULL THEN 0 END;
    -- With one parent there is nothing to choose, so a fan-out is not written a second time.
    watched := CASE WHEN cardinality(t.after) = 1 THEN t.after[1] WHEN t.after IS NOT NULL THEN 0 END;

    IF t.debounce THEN
      SELECT max(id + 0) INTO task_id FROM ${s}.task WHERE key = t.key AND type || '' = t.type;
      IF task_id IS NOT NULL THEN
        SELECT worker IS NOT NULL, least(${RUN_AT}, created_at + ${ms('t.max_wait_ms')}) INTO running, due
        FROM ${s}.task WHERE id = task_id FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        IF NOT running THEN
          DELETE FROM ${s}.large_payload l WHERE l.task_id = add_one.task_id;
          UPDATE ${s}.task SET payload = ${storedPayload(s, 'id', 't.payload')},
            context = t.context, run_at = due,
            state = CASE WHEN state = 'blocked' THEN state ELSE ${waitingState(s, 'due')} END
          WHERE id = task_id;
          RETURN;
        END IF;
        predecessor := task_id;
        watched := task_id;
        p_id := nextval('${s}.task_id'); -- the newest holder of a key must have the highest id
      END IF;
    END IF;

    ${insertTask(s, 'p_id', `CASE WHEN ${isLarge('t.payload')} THEN '' ELSE t.payload END`, 'predecessor', 'watched')}
    ON CONFLICT (key, type, follows) WHERE key IS NOT NULL DO NOTHING;
    EXIT WHEN FOUND;
    CONTINUE WHEN t.debounce;

    -- The lock keeps the holder from running on the old data before the caller commits.
    SELECT id INTO task_id FROM ${s}.task WHERE key = t.key AND type || '' = t.type AND follows = 0 FOR KEY SHARE;
    IF FOUND THEN RETURN; END IF;
  END LOOP;

  -- After the insert, so that a holder which finished a moment ago is seen in one table or the other.
  IF t.key IS NOT NULL AND t.debounce IS NOT TRUE THEN
    SELECT h.task_id INTO task_id FROM ${s}.held_key h WHERE type = t.type AND key = t.key AND expires_at > ${NOW};
    IF FOUND THEN
      DELETE FROM ${s}.task WHERE id = p_id;
      RETURN;
    END IF;
  END IF;

  IF ${isLarge('t.payload')} THEN PERFORM ${s}.keep_apart(p_id, t.payload); END IF;
  IF t.after IS NOT NULL THEN INSERT INTO ${s}.dependency SELECT p_id, unnest(t.after); END IF;
  task_id := p_id;
  created := true;
END $$;

-- The first dependency that is no task. Until the transaction ends, none of them can be pruned.
CREATE FUNCTION ${s}.unknown_dependency(p_parents bigint[]) RETURNS bigint ${INDEX_PLANS} AS $$
DECLARE missing bigint[];
BEGIN
  PERFORM pg_advisory_xact_lock_shared(${dependencyLock(s)});
  -- Twice, since one that an admin retried while the lock was awaited is in neither table for the first statement.
  FOR i IN 1..2 LOOP
    missing := ARRAY(SELECT parent FROM unnest(coalesce(missing, p_parents)) parent
      WHERE coalesce((SELECT id FROM ${s}.task WHERE id = parent),
        (SELECT id FROM ${s}.history WHERE id = parent FOR KEY SHARE)) IS NULL);
    EXIT WHEN missing = '{}';
  END LOOP;
  RETURN missing[1];
END $$;

-- Any tasks. Ids are drawn in list order, and keys are taken in p_order, so that two lists cannot deadlock.
CREATE FUNCTION ${s}.add_linked(p_tasks json, p_order integer[], p_parents bigint[], p_lock_timeout text) RETURNS json
${INDEX_PLANS} AS $$
DECLARE
  tasks ${s}.new_task[];
  t ${s}.new_task;
  ids bigint[];
  duplicates integer[] := '{}';
  added record;
  i integer;
  due timestamptz;
  unknown bigint;
  own_snapshot boolean := current_setting('transaction_isolation') <> 'read committed';
BEGIN
  IF p_lock_timeout IS NOT NULL THEN PERFORM set_config('lock_timeout', p_lock_timeout, true); END IF;
  IF p_parents <> '{}' THEN
    unknown := ${s}.unknown_dependency(p_parents);
    IF unknown IS NOT NULL THEN RETURN json_build_object('unknown', unknown::text); END IF;
  END IF;

  SELECT array_agg(n), array_agg(nextval('${s}.task_id')) INTO tasks, ids
  FROM json_populate_recordset(NULL::${s}.new_task, p_tasks) n;
  tasks[1] := tasks[1]; -- expands the array, whose items are otherwise found by walking it from the start
  FOREACH i IN ARRAY p_order LOOP
    t := tasks[i];
    IF own_snapshot AND t.debounce IS NOT TRUE THEN
      BEGIN
        added := ${s}.add_one(t, ids[i]);
      EXCEPTION WHEN serialization_failure THEN
        -- The holder is newer than the caller's snapshot. The caller looks it up from outside.
        ids[i] := NULL;
        CONTINUE;
      END;
    ELSE
      added := ${s}.add_one(t, ids[i]);
    END IF;
    ids[i] := added.task_id;
    IF NOT added.created THEN duplicates := duplicates || i; END IF;
    IF t.after IS NOT NULL THEN due := ${NOW};
    ELSIF ${RUN_AT} > ${NOW} THEN due := least(due, ${RUN_AT});
    END IF;
  END LOOP;
  RETURN json_build_object('ids', ids::text[], 'duplicates', duplicates, 'ownSnapshot', own_snapshot,
    'dueInMs', ${msBetween(NOW, 'due')});
END $$;

-- For triggers and for other languages. It sends no NOTIFY, which would slow the caller's commit: the tick finds the task.
CREATE FUNCTION ${s}.enqueue(type text, payload jsonb DEFAULT NULL, run_at timestamptz DEFAULT NULL,
  priority integer DEFAULT 0, retries integer DEFAULT NULL, unique_key text DEFAULT NULL, group_key text DEFAULT NULL,
  ref_table text DEFAULT NULL, ref_id text DEFAULT NULL) RETURNS bigint ${INDEX_PLANS} AS $$
DECLARE
  t ${s}.new_task;
  name_pattern constant text := '^(?!\\s*$)[^[:cntrl:]]{1,255}$';
  problem text;
  added record;
BEGIN
  t.type := regexp_replace(type, '^\\s+|\\s+$', '', 'g');
  t.payload := coalesce(payload::text, 'null');
  problem := CASE
    WHEN t.type IS NULL OR t.type !~ name_pattern THEN 'type must be 1 to 255 characters, none a control character'
    WHEN octet_length(t.payload) > 1048576 THEN 'payload is larger than 1048576 bytes; store the data elsewhere and pass its id'
    WHEN run_at NOT BETWEEN '1970-01-01Z' AND '9999-12-31Z' THEN 'run_at must be in the years 1970 to 9999'
    WHEN priority NOT BETWEEN -1000000000 AND 1000000000 THEN 'priority must be from -1000000000 to 1000000000'
    WHEN retries NOT BETWEEN 0 AND 1000000 THEN 'retries must be from 0 to 1000000'
    WHEN (ref_table IS NULL) <> (ref_id IS NULL) THEN 'ref_table and ref_id must be given together'
    WHEN unique_key !~ name_pattern OR group_key !~ name_pattern OR ref_table !~ name_pattern OR ref_id !~ name_pattern
      THEN 'unique_key, group_key, ref_table and ref_id must be 1 to 255 characters, none a control character'
  END;
  IF problem IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = 'enqueue: ' || problem; END IF;

  t.run_at := run_at;
  t.priority := priority;
  t.retries := retries;
  t.key := unique_key;
  t.group_key := group_key;
  t.ref_table := ref_table;
  t.ref_id := ref_id;
  added := ${s}.add_one(t, nextval('${s}.task_id'));
  -- A uniqueFor that is newer than the snapshot cannot be read, but a conflict with it is a serialization failure.
  IF added.created AND unique_key IS NOT NULL AND current_setting('transaction_isolation') <> 'read committed' THEN
    INSERT INTO ${s}.held_key VALUES (t.type, t.key, added.task_id, '-infinity') ON CONFLICT DO NOTHING;
    IF FOUND THEN DELETE FROM ${s}.held_key h WHERE h.type = t.type AND h.key = t.key; END IF;
  END IF;
  RETURN added.task_id;
END $$;
`;
