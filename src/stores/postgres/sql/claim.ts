import { INDEX_PLANS, NOW, toEpochMs, VERSION } from './fragments.js';
import { returnLargePayloads } from './payloads.js';

/** The SQLSTATE with which a claim fails if the worker's lease has been revoked. */
export const LEASE_REVOKED = 'TQ001';

/** A claim's response is up to 8 MB. With the default `work_mem` it would be written to a temporary file twice. */
export const CLAIM_SETTINGS = `${INDEX_PLANS} SET work_mem = '32MB'`;

export const CLAIM_ASSIGNMENTS = `worker = p_worker, claim = claim + 1, started_at = ${NOW}`;

/**
 * Encodes a claimed task as one line of tab-separated fields, which is much cheaper to send and parse than a row.
 * `ClaimDetails` is JSON, except in the common case of only a group, which is a space and the group's name.
 */
export const encodeClaimRow = (inlineBytes: string): string => `concat_ws(E'\\t',
  id, claim, ${toEpochMs('run_at')}, priority,
  CASE WHEN num_nonnulls(retries, retry_count, interruptions, crashes, alone, ref_id, context, progress) > 0
  THEN json_strip_nulls(json_build_object('retries', retries, 'retryCount', retry_count, 'interruptions', interruptions,
    'crashes', crashes, 'isolated', alone, 'group', nullif(group_key, ''), 'context', context, 'progress', progress,
    'ref', CASE WHEN ref_id IS NOT NULL THEN json_build_object('table', ref_table, 'id', ref_id) END))::text
  WHEN group_key <> '' THEN ' ' || group_key ELSE '' END,
  CASE WHEN octet_length(payload) <= ${inlineBytes} THEN payload ELSE '' END)`;

const fromClaimable = (schema: string, type: string, rangeIndex: string): string =>
  `FROM ${schema}.task WHERE type = ${type} AND state = 'ready' AND grouped = (${rangeIndex} % 2 = 0) AND worker IS NULL`;

export const defineClaimFunctions = (schema: string): string => `
-- Records which tasks one statement claimed. The table replaces an index on task.worker, which would make each claim
-- update index entries. The lock on the worker's row prevents its deletion while the claim is uncommitted.
CREATE OR REPLACE FUNCTION ${schema}.record_claim_batch_${VERSION}(p_worker text, p_ids bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE batch_id bigint;
BEGIN
  INSERT INTO ${schema}.claim_batch (worker, task_ids)
  SELECT id, p_ids FROM ${schema}.worker WHERE id = p_worker AND NOT retired FOR KEY SHARE
  RETURNING id INTO batch_id;
  IF NOT FOUND THEN
    RAISE EXCEPTION 'the lease of worker % was revoked', p_worker USING ERRCODE = '${LEASE_REVOKED}';
  END IF;
  RETURN batch_id;
END $$;

-- The nth type has two ranges of the index task_claim_order: range 2n-1 without a group, and range 2n with one.
-- Range i has a cursor: at the priority -p_negated_priorities[i], it skips the ids below p_min_ids[i], where dead index
-- entries accumulate. The result has, in this order:
-- 1. A row for each batch of tasks that was claimed from a range.
-- 2. A row for each range with the position of its next task, which is null if the range is drained.
-- 3. If any task was claimed, a row with a null range_index, the claim_batch id and the time of the claim.
-- 4. The large payloads, with range_index 0.
CREATE OR REPLACE FUNCTION ${schema}.claim_tasks_${VERSION}(p_worker text, p_types text[], p_limits integer[],
  p_costs double precision[], p_budget double precision, p_max_negated_priority integer,
  p_negated_priorities integer[], p_min_ids bigint[], p_inline_bytes integer)
RETURNS TABLE (range_index integer, negated_priority integer, next_id bigint, encoded_rows text) ${CLAIM_SETTINGS} AS $$
DECLARE
  head_priorities integer[]; -- negated, like negated_priority
  head_ids bigint[];
  claimed_ids bigint[];
  all_claimed_ids bigint[] := '{}';
  large_payload_ids bigint[];
  type_index integer;
  type_limit integer;
  range_type text;
  requested_count integer;
  tied_range_count integer;
  initial_budget double precision := p_budget;
  max_count integer := 0;
BEGIN
  FOREACH type_limit IN ARRAY p_limits LOOP max_count := greatest(max_count, type_limit); END LOOP;
  SELECT array_agg(head.sort_key), array_agg(head.id) INTO head_priorities, head_ids
  FROM generate_series(1, cardinality(p_negated_priorities)) i
  LEFT JOIN LATERAL (
    SELECT * FROM (
      (SELECT -priority AS sort_key, id ${fromClaimable(schema, 'p_types[(i + 1) / 2]', 'i')}
        AND -priority < p_negated_priorities[i] ORDER BY -priority, id LIMIT 1)
      UNION ALL
      (SELECT -priority, id ${fromClaimable(schema, 'p_types[(i + 1) / 2]', 'i')}
        AND (-priority, id) >= (p_negated_priorities[i], p_min_ids[i]) ORDER BY -priority, id LIMIT 1)
    ) candidates
    WHERE NOT EXISTS (SELECT FROM ${schema}.task_type_state WHERE type = p_types[(i + 1) / 2] AND paused) LIMIT 1
  ) head ON true;

  LOOP
    -- Selects the range whose next task is first in claim order.
    range_index := NULL;
    FOR i IN 1..cardinality(head_priorities) LOOP
      CONTINUE WHEN head_priorities[i] IS NULL OR head_priorities[i] > p_max_negated_priority OR p_limits[(i + 1) / 2] < 1;
      tied_range_count := CASE WHEN range_index IS NULL OR head_priorities[i] < negated_priority THEN 1
        ELSE tied_range_count + (head_priorities[i] = negated_priority)::integer END;
      IF range_index IS NULL OR head_priorities[i] < negated_priority
        OR (head_priorities[i] = negated_priority AND head_ids[i] < head_ids[range_index])
      THEN
        range_index := i;
        negated_priority := head_priorities[i];
      END IF;
    END LOOP;
    EXIT WHEN range_index IS NULL;
    type_index := (range_index + 1) / 2;
    range_type := p_types[type_index];
    -- Ranges of equal priority share the claim, so that it follows the enqueue order, which is also the page order.
    requested_count := least(p_limits[type_index], floor(p_budget / p_costs[type_index]),
      max_count - cardinality(all_claimed_ids),
      ceil(least(max_count, initial_budget / p_costs[type_index]) / least(tied_range_count, 16)));
    EXIT WHEN requested_count < 1;

    WITH claimed AS (
      UPDATE ${schema}.task SET ${CLAIM_ASSIGNMENTS}
      WHERE ctid = ANY (ARRAY(
        SELECT ctid ${fromClaimable(schema, 'range_type', 'range_index')}
          AND (-priority, id) >= (negated_priority, head_ids[range_index]) AND -priority <= negated_priority
        ORDER BY -priority, id LIMIT requested_count FOR UPDATE SKIP LOCKED))
      RETURNING id, payload = '' AS is_large_payload, ${encodeClaimRow('p_inline_bytes')} AS encoded_row
    ) SELECT coalesce(array_agg(id), '{}'), coalesce(max(id) + 1, head_ids[range_index]), string_agg(encoded_row, E'\\n'),
      large_payload_ids || array_agg(id) FILTER (WHERE is_large_payload)
    INTO claimed_ids, next_id, encoded_rows, large_payload_ids FROM claimed;
    RETURN NEXT;

    all_claimed_ids := all_claimed_ids || claimed_ids;
    p_limits[type_index] := p_limits[type_index] - cardinality(claimed_ids);
    p_budget := p_budget - p_costs[type_index] * cardinality(claimed_ids);
    IF cardinality(claimed_ids) < requested_count THEN
      SELECT -priority, id INTO negated_priority, next_id ${fromClaimable(schema, 'range_type', 'range_index')}
        AND -priority > negated_priority ORDER BY -priority, id LIMIT 1;
      head_priorities[range_index] := negated_priority;
    END IF;
    head_ids[range_index] := next_id;
  END LOOP;

  encoded_rows := NULL;
  FOR i IN 1..cardinality(head_priorities) LOOP
    range_index := i;
    negated_priority := head_priorities[i];
    next_id := head_ids[i];
    RETURN NEXT;
  END LOOP;
  IF all_claimed_ids <> '{}' THEN
    range_index := NULL;
    next_id := ${schema}.record_claim_batch_${VERSION}(p_worker, all_claimed_ids);
    encoded_rows := ${toEpochMs(NOW)};
    RETURN NEXT;
  END IF;
  ${returnLargePayloads(schema, '0, 0')}
END $$;
`;
