import { DECLARED_PREFIX, SCHEDULE_KEY_PREFIX } from '../../../core/store/schedule.store.js';
import { insertJsonTask } from './enqueue.js';
import { buildNotification, INDEX_PLANS, TYPE_IS_SELECTED, VERSION } from './fragments.js';

export const isScheduleDue = (asOf: string): string => `NOT paused AND next_at <= ${asOf} AND ${TYPE_IS_SELECTED}
  AND (left(name, ${DECLARED_PREFIX.length}) <> '${DECLARED_PREFIX}' OR name = ANY (p_declared_names))`;

export const defineScheduleFunctions = (schema: string): string => `
-- Lists the schedules that are due and have no unfinished task.
CREATE OR REPLACE FUNCTION ${schema}.list_due_schedules_${VERSION}(p_declared_names text[], p_as_of timestamptz,
  p_types text[], p_limit integer, p_after_at timestamptz DEFAULT '-infinity', p_after_name text DEFAULT '')
RETURNS SETOF ${schema}.schedule ${INDEX_PLANS} AS $$
BEGIN
  RETURN QUERY SELECT * FROM ${schema}.schedule due WHERE ${isScheduleDue('p_as_of')}
    AND (next_at, name) > (p_after_at, p_after_name)
    AND (SELECT id FROM ${schema}.task WHERE key = '${SCHEDULE_KEY_PREFIX}' || due.name LIMIT 1) IS NULL
  ORDER BY next_at, name LIMIT p_limit;
END $$;

CREATE OR REPLACE FUNCTION ${schema}.trigger_schedules_${VERSION}(p_triggers json) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  request record;
  inserted record;
  updated_count integer := 0;
  ready_types text[] := '{}';
  min_ready_id bigint;
BEGIN
  FOR request IN SELECT * FROM json_to_recordset(p_triggers)
    AS (name text, "expectedNextAt" timestamptz, "nextAt" timestamptz, task json)
  LOOP
    PERFORM FROM ${schema}.schedule WHERE name = request.name AND next_at = request."expectedNextAt" AND paused IS NOT TRUE
    FOR UPDATE SKIP LOCKED;
    CONTINUE WHEN NOT FOUND;
    updated_count := updated_count + 1;
    SELECT NULL::bigint AS task_id, false AS created INTO inserted;
    IF request.task IS NOT NULL THEN
      inserted := ${insertJsonTask(schema, 'request.task')};
      min_ready_id := least(min_ready_id, inserted.task_id);
      IF request.task ->> 'type' <> ALL (ready_types) THEN ready_types := ready_types || (request.task ->> 'type'); END IF;
    END IF;
    UPDATE ${schema}.schedule SET next_at = request."nextAt",
      last_at = CASE WHEN inserted.created THEN (request.task ->> 'run_at')::timestamptz ELSE last_at END,
      last_task_id = CASE WHEN inserted.created THEN inserted.task_id ELSE last_task_id END
    WHERE name = request.name;
  END LOOP;
  RETURN json_build_object('updatedCount', updated_count, 'notification', ${buildNotification('ready_types', 'min_ready_id')});
END $$;
`;
