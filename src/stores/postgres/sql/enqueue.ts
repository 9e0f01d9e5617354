import { LIMITS } from '../../../core/limits.js';
import { diffMs, getDependencyLockKey, getPendingState, INDEX_PLANS, NOW, toInterval, VERSION } from './fragments.js';
import { isLargePayload, storePayload } from './payloads.js';

const RUN_AT = `coalesce(input.run_at, ${NOW} + ${toInterval('coalesce(input.delay_ms, 0)')})`;

/** Inserts `input`, which is a `new_task`. */
const insertInput = (schema: string, id: string, payload: string, follows: string, waitsFor: string): string => `
  INSERT INTO ${schema}.task (id, run_at, created_at, priority, claim, state, grouped, type, payload, retries, group_key,
    ref_table, ref_id, key, follows, unique_for, waits_for, runs_anyway, context)
  SELECT ${id}, ${RUN_AT}, ${NOW}, coalesce(input.priority, 0), 0,
    CASE WHEN ${waitsFor} IS NULL THEN ${getPendingState(schema, RUN_AT)} ELSE 'blocked' END,
    input.group_key IS NOT NULL, input.type, ${payload}, input.retries, input.group_key, input.ref_table, input.ref_id,
    input.key, ${follows}, ${toInterval('input.unique_for_ms')}, ${waitsFor}, input.run_on_dependency_failure, input.context`;

/** Calls `insert_task` for a `new_task` in JSON form. */
export const insertJsonTask = (schema: string, json: string): string =>
  `${schema}.insert_task_${VERSION}(json_populate_record(NULL::${schema}.new_task_${VERSION}, ${json}), nextval('${schema}.task_id'))`;

const NAME_RULE = `must be 1 to ${LIMITS.nameLength} characters, none a control character`;

export const defineEnqueueFunctions = (schema: string): string => `
DO $$ BEGIN
  CREATE TYPE ${schema}.new_task_${VERSION} AS (
    type text COLLATE "C", payload text, run_at timestamptz, delay_ms double precision, priority integer, retries integer,
    ref_table text, ref_id text, group_key text, context text, key text COLLATE "C", unique_for_ms double precision,
    debounce boolean, max_wait_ms double precision, after bigint[], run_on_dependency_failure boolean
  );
EXCEPTION WHEN duplicate_object THEN NULL;
END $$;

-- Inserts tasks that have options, but no key and no dependency.
CREATE OR REPLACE FUNCTION ${schema}.insert_simple_tasks_${VERSION}(p_tasks json) RETURNS json
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE result json;
BEGIN
  WITH inserted AS (
    ${insertInput(schema, 'input.id', storePayload(schema, 'input.id', 'input.payload'), 'NULL', 'NULL::bigint')}
    FROM (
      SELECT *, nextval('${schema}.task_id') AS id FROM json_populate_recordset(NULL::${schema}.new_task_${VERSION}, p_tasks)
    ) input
    RETURNING id, run_at, state
  ) SELECT json_build_object('ids', array_agg(id::text),
      'dueInMs', ${diffMs(NOW, `min(run_at) FILTER (WHERE state = 'scheduled')`)})
    INTO result FROM inserted;
  RETURN result;
END $$;

-- Inserts any one task, with the id p_id. This is the SQL form of decideInsert in core/key-policy.ts.
CREATE OR REPLACE FUNCTION ${schema}.insert_task_${VERSION}(input ${schema}.new_task_${VERSION}, p_id bigint,
  OUT task_id bigint, OUT created boolean) LANGUAGE plpgsql AS $$
DECLARE
  predecessor_id bigint;
  watched_parent_id bigint;
  is_running boolean;
  due_at timestamptz;
BEGIN
  created := false;
  LOOP
    predecessor_id := CASE WHEN input.key IS NOT NULL THEN 0 END;
    -- A single parent is watched at once, so that resolve_dependents need not update each task of a fan-out.
    watched_parent_id := CASE WHEN cardinality(input.after) = 1 THEN input.after[1] WHEN input.after IS NOT NULL THEN 0 END;

    IF input.debounce THEN
      SELECT max(id + 0) INTO task_id FROM ${schema}.task WHERE key = input.key AND type || '' = input.type;
      IF task_id IS NOT NULL THEN
        SELECT worker IS NOT NULL, least(${RUN_AT}, created_at + ${toInterval('input.max_wait_ms')}) INTO is_running, due_at
        FROM ${schema}.task WHERE id = task_id FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        IF NOT is_running THEN
          DELETE FROM ${schema}.large_payload large WHERE large.task_id = insert_task_${VERSION}.task_id;
          UPDATE ${schema}.task SET payload = ${storePayload(schema, 'id', 'input.payload')},
            context = input.context, run_at = due_at,
            state = CASE WHEN state = 'blocked' THEN state ELSE ${getPendingState(schema, 'due_at')} END
          WHERE id = task_id;
          RETURN;
        END IF;
        predecessor_id := task_id;
        watched_parent_id := task_id;
        p_id := nextval('${schema}.task_id'); -- The newest task with a key must have the highest id.
      END IF;
    END IF;

    ${insertInput(schema, 'p_id', `CASE WHEN ${isLargePayload('input.payload')} THEN '' ELSE input.payload END`, 'predecessor_id', 'watched_parent_id')}
    ON CONFLICT (key, type, follows) WHERE key IS NOT NULL DO NOTHING;
    EXIT WHEN FOUND;
    CONTINUE WHEN input.debounce;

    -- The lock prevents the key's owner from running on old data before the caller commits.
    SELECT id INTO task_id FROM ${schema}.task WHERE key = input.key AND type || '' = input.type AND follows = 0 FOR KEY SHARE;
    IF FOUND THEN RETURN; END IF;
  END LOOP;

  -- This check follows the insert, so that an owner that finishes concurrently is seen in one of the two tables.
  IF input.key IS NOT NULL AND input.debounce IS NOT TRUE THEN
    -- A debounced successor owns the key too, but does not conflict with the insert.
    SELECT id INTO task_id FROM ${schema}.task WHERE key = input.key AND type || '' = input.type AND follows > 0 FOR KEY SHARE;
    IF NOT FOUND THEN
      SELECT retained.task_id INTO task_id FROM ${schema}.unique_key_retention retained
      WHERE type = input.type AND key = input.key AND expires_at > ${NOW};
    END IF;
    IF FOUND THEN
      DELETE FROM ${schema}.task WHERE id = p_id;
      RETURN;
    END IF;
  END IF;

  IF ${isLargePayload('input.payload')} THEN PERFORM ${schema}.store_large_payload_${VERSION}(p_id, input.payload); END IF;
  IF input.after IS NOT NULL THEN INSERT INTO ${schema}.dependency SELECT p_id, unnest(input.after); END IF;
  task_id := p_id;
  created := true;
END $$;

-- Returns the first of p_parent_ids that is not a task. The others cannot be pruned until the transaction ends.
CREATE OR REPLACE FUNCTION ${schema}.find_missing_dependency_${VERSION}(p_parent_ids bigint[]) RETURNS bigint
${INDEX_PLANS} AS $$
DECLARE missing_ids bigint[];
BEGIN
  PERFORM pg_advisory_xact_lock_shared(${getDependencyLockKey(schema)});
  -- The query runs twice, because it misses a parent that an admin retries while the query waits for its row lock.
  FOR i IN 1..2 LOOP
    missing_ids := ARRAY(SELECT parent FROM unnest(coalesce(missing_ids, p_parent_ids)) parent
      WHERE coalesce((SELECT id FROM ${schema}.task WHERE id = parent),
        (SELECT id FROM ${schema}.history WHERE id = parent FOR KEY SHARE)) IS NULL);
    EXIT WHEN missing_ids = '{}';
  END LOOP;
  RETURN missing_ids[1];
END $$;

-- Inserts any tasks. Ids are assigned in list order. Keys are locked in p_key_order, so that two calls cannot deadlock.
CREATE OR REPLACE FUNCTION ${schema}.insert_tasks_with_constraints_${VERSION}(p_tasks json, p_key_order integer[],
  p_parent_ids bigint[], p_lock_timeout text) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  tasks ${schema}.new_task_${VERSION}[];
  input ${schema}.new_task_${VERSION};
  ids bigint[];
  duplicate_positions integer[] := '{}';
  inserted record;
  i integer;
  due_at timestamptz;
  missing_id bigint;
  has_fixed_snapshot boolean := current_setting('transaction_isolation') <> 'read committed';
BEGIN
  IF p_lock_timeout IS NOT NULL THEN PERFORM set_config('lock_timeout', p_lock_timeout, true); END IF;
  IF p_parent_ids <> '{}' THEN
    missing_id := ${schema}.find_missing_dependency_${VERSION}(p_parent_ids);
    IF missing_id IS NOT NULL THEN RETURN json_build_object('missingParentId', missing_id::text); END IF;
  END IF;

  SELECT array_agg(item), array_agg(nextval('${schema}.task_id')) INTO tasks, ids
  FROM json_populate_recordset(NULL::${schema}.new_task_${VERSION}, p_tasks) item;
  tasks[1] := tasks[1]; -- This expands the array. Otherwise each subscript scans it from the start.
  FOREACH i IN ARRAY p_key_order LOOP
    input := tasks[i];
    IF has_fixed_snapshot AND input.debounce IS NOT TRUE THEN
      BEGIN
        inserted := ${schema}.insert_task_${VERSION}(input, ids[i]);
      EXCEPTION WHEN serialization_failure THEN
        -- The key's owner is newer than the caller's snapshot. The caller reads its id on another connection.
        ids[i] := NULL;
        CONTINUE;
      END;
    ELSE
      inserted := ${schema}.insert_task_${VERSION}(input, ids[i]);
    END IF;
    ids[i] := inserted.task_id;
    IF NOT inserted.created THEN duplicate_positions := duplicate_positions || i; END IF;
    IF input.after IS NOT NULL THEN due_at := ${NOW};
    ELSIF ${RUN_AT} > ${NOW} THEN due_at := least(due_at, ${RUN_AT});
    END IF;
  END LOOP;
  RETURN json_build_object('ids', ids::text[], 'duplicatePositions', duplicate_positions,
    'hasFixedSnapshot', has_fixed_snapshot, 'dueInMs', ${diffMs(NOW, 'due_at')});
END $$;

-- The public function for triggers and for other languages. It has no version suffix, and is replaced in place so that
-- its grants survive. It sends no NOTIFY, which would slow the caller's commit, so the next tick finds the task.
CREATE OR REPLACE FUNCTION ${schema}.enqueue(type text, payload jsonb DEFAULT NULL, run_at timestamptz DEFAULT NULL,
  priority integer DEFAULT 0, retries integer DEFAULT NULL, unique_key text DEFAULT NULL, group_key text DEFAULT NULL,
  ref_table text DEFAULT NULL, ref_id text DEFAULT NULL) RETURNS bigint ${INDEX_PLANS} AS $$
DECLARE
  input ${schema}.new_task_${VERSION};
  name_pattern constant text := '^(?!\\s*$)[^[:cntrl:]]{1,${LIMITS.nameLength}}$';
  violation text;
  inserted record;
BEGIN
  input.type := regexp_replace(type, '^\\s+|\\s+$', '', 'g');
  input.payload := coalesce(payload::text, 'null');
  violation := CASE
    WHEN input.type IS NULL OR input.type !~ name_pattern THEN 'type ${NAME_RULE}'
    WHEN octet_length(input.payload) > ${LIMITS.jsonBytes}
      THEN 'payload is larger than ${LIMITS.jsonBytes} bytes; store the data elsewhere and pass its id'
    WHEN run_at NOT BETWEEN '1970-01-01Z' AND '9999-12-31Z' THEN 'run_at must be in the years 1970 to 9999'
    WHEN priority NOT BETWEEN -${LIMITS.priority} AND ${LIMITS.priority}
      THEN 'priority must be from -${LIMITS.priority} to ${LIMITS.priority}'
    WHEN retries NOT BETWEEN 0 AND ${LIMITS.retries} THEN 'retries must be from 0 to ${LIMITS.retries}'
    WHEN (ref_table IS NULL) <> (ref_id IS NULL) THEN 'ref_table and ref_id must be given together'
    WHEN unique_key !~ name_pattern OR group_key !~ name_pattern OR ref_table !~ name_pattern OR ref_id !~ name_pattern
      THEN 'unique_key, group_key, ref_table and ref_id ${NAME_RULE}'
  END;
  IF violation IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = 'enqueue: ' || violation; END IF;

  input.run_at := run_at;
  input.priority := priority;
  input.retries := retries;
  input.key := unique_key;
  input.group_key := group_key;
  input.ref_table := ref_table;
  input.ref_id := ref_id;
  inserted := ${schema}.insert_task_${VERSION}(input, nextval('${schema}.task_id'));
  -- A retained key that is newer than the snapshot is invisible, but a conflict with it raises a serialization failure.
  IF inserted.created AND unique_key IS NOT NULL AND current_setting('transaction_isolation') <> 'read committed' THEN
    INSERT INTO ${schema}.unique_key_retention VALUES (input.type, input.key, inserted.task_id, '-infinity')
    ON CONFLICT DO NOTHING;
    IF FOUND THEN
      DELETE FROM ${schema}.unique_key_retention retained WHERE retained.type = input.type AND retained.key = input.key;
    END IF;
  END IF;
  RETURN inserted.task_id;
END $$;
`;
