import { epochMs, INDEX_PLANS, NOW, ROOM_FOR_PAYLOADS } from './fragments.js';
import { returnLarge } from './payloads.js';

export const CLAIMED = `worker = p_worker, claim = claim + 1, started_at = ${NOW}`;

/**
 * A claimed task as one line of tab-separated fields, which is much cheaper to send and read than a row. What few tasks
 * have is JSON; a group alone, which is common, is its name after a space.
 */
export const claimLine = (inlineBytes: string): string => `concat_ws(E'\\t', id, claim, ${epochMs('run_at')}, priority,
  CASE WHEN num_nonnulls(retries, retry_count, interruptions, crashes, alone, ref_id, context, progress) > 0
  THEN json_strip_nulls(json_build_object('retries', retries, 'retryCount', retry_count, 'interruptions', interruptions,
    'crashes', crashes, 'alone', alone, 'group', nullif(group_key, ''), 'context', context, 'progress', progress,
    'ref', CASE WHEN ref_id IS NOT NULL THEN json_build_object('table', ref_table, 'id', ref_id) END))::text
  WHEN group_key <> '' THEN ' ' || group_key ELSE '' END,
  CASE WHEN octet_length(payload) <= ${inlineBytes} THEN payload ELSE '' END)`;

const unclaimed = (s: string, type: string, grouped: string): string =>
  `${s}.task WHERE type = ${type} AND state = 'ready' AND grouped = ${grouped} AND worker IS NULL`;

export const claim = (s: string): string => `
-- The lock on the worker's row keeps it from being removed while the claim is uncommitted.
CREATE FUNCTION ${s}.sign_receipt(p_worker text, p_ids bigint[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE receipt_id bigint;
BEGIN
  INSERT INTO ${s}.receipt (worker, task_ids)
  SELECT id, p_ids FROM ${s}.worker WHERE id = p_worker AND NOT retired FOR KEY SHARE
  RETURNING id INTO receipt_id;
  IF NOT FOUND THEN RAISE EXCEPTION 'worker % is retired', p_worker USING ERRCODE = 'TQ001'; END IF;
  RETURN receipt_id;
END $$;

-- Each type is two ranges of task_claim_order: lane 2n-1 without a group, and lane 2n with one. A rank is a negated
-- priority. Within the rank p_ranks[lane], ids below p_floors[lane] are skipped: that is where dead entries pile up.
--
-- Returns a row for each run of tasks taken from a lane; then a row for each lane with the position of its next task,
-- or with no rank if it is drained; a row with no lane, whose position is the receipt and whose lines are the time;
-- and the large payloads, in lane 0.
CREATE FUNCTION ${s}.claim(p_worker text, p_types text[], p_limits integer[], p_costs double precision[],
  p_budget double precision, p_max_rank integer, p_ranks integer[], p_floors bigint[], p_inline integer)
RETURNS TABLE (lane integer, rank integer, "position" bigint, lines text) ${INDEX_PLANS} ${ROOM_FOR_PAYLOADS} AS $$
DECLARE
  ranks integer[];
  heads bigint[];
  taken bigint[];
  all_taken bigint[] := '{}';
  large bigint[];
  lane_type text;
  wanted integer;
  rivals integer;
  whole_budget double precision := p_budget;
  most integer := 0;
  n integer;
BEGIN
  FOREACH n IN ARRAY p_limits LOOP most := greatest(most, n); END LOOP;
  SELECT array_agg(head.rank), array_agg(head.id) INTO ranks, heads
  FROM generate_series(1, cardinality(p_ranks)) l
  LEFT JOIN LATERAL (
    SELECT * FROM (
      (SELECT -priority AS rank, id FROM ${unclaimed(s, 'p_types[(l + 1) / 2]', '(l % 2 = 0)')}
        AND -priority < p_ranks[l] ORDER BY -priority, id LIMIT 1)
      UNION ALL
      (SELECT -priority, id FROM ${unclaimed(s, 'p_types[(l + 1) / 2]', '(l % 2 = 0)')}
        AND (-priority, id) >= (p_ranks[l], p_floors[l]) ORDER BY -priority, id LIMIT 1)
    ) found WHERE NOT EXISTS (SELECT FROM ${s}.gate WHERE type = p_types[(l + 1) / 2] AND paused) LIMIT 1
  ) head ON true;

  LOOP
    lane := NULL;
    FOR l IN 1..cardinality(ranks) LOOP
      CONTINUE WHEN ranks[l] IS NULL OR ranks[l] > p_max_rank OR p_limits[(l + 1) / 2] < 1;
      rivals := CASE WHEN lane IS NULL OR ranks[l] < rank THEN 1 ELSE rivals + (ranks[l] = rank)::integer END;
      IF lane IS NULL OR ranks[l] < rank OR (ranks[l] = rank AND heads[l] < heads[lane]) THEN
        lane := l;
        rank := ranks[l];
      END IF;
    END LOOP;
    EXIT WHEN lane IS NULL;
    n := (lane + 1) / 2;
    lane_type := p_types[n];
    -- Lanes of one rank share the claim, so that it follows the order of enqueue, which is also that of the pages.
    wanted := least(p_limits[n], floor(p_budget / p_costs[n]), most - cardinality(all_taken),
      ceil(least(most, whole_budget / p_costs[n]) / least(rivals, 16)));
    EXIT WHEN wanted < 1;

    WITH claimed AS (
      UPDATE ${s}.task SET ${CLAIMED}
      WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM ${unclaimed(s, 'lane_type', '(lane % 2 = 0)')}
          AND (-priority, id) >= (rank, heads[lane]) AND -priority <= rank
        ORDER BY -priority, id LIMIT wanted FOR UPDATE SKIP LOCKED))
      RETURNING id, payload = '' AS apart, ${claimLine('p_inline')} AS line
    ) SELECT coalesce(array_agg(id), '{}'), coalesce(max(id) + 1, heads[lane]), string_agg(line, E'\\n'),
      large || array_agg(id) FILTER (WHERE apart) INTO taken, "position", lines, large FROM claimed;
    RETURN NEXT;

    all_taken := all_taken || taken;
    p_limits[n] := p_limits[n] - cardinality(taken);
    p_budget := p_budget - p_costs[n] * cardinality(taken);
    IF cardinality(taken) = wanted THEN
      heads[lane] := "position";
    ELSE
      SELECT -priority, id INTO n, "position" FROM ${unclaimed(s, 'lane_type', '(lane % 2 = 0)')}
        AND -priority > rank ORDER BY -priority, id LIMIT 1;
      ranks[lane] := n;
      heads[lane] := "position";
    END IF;
  END LOOP;

  lines := NULL;
  FOR l IN 1..cardinality(ranks) LOOP
    lane := l;
    rank := ranks[l];
    "position" := heads[l];
    RETURN NEXT;
  END LOOP;
  IF all_taken <> '{}' THEN
    lane := NULL;
    "position" := ${s}.sign_receipt(p_worker, all_taken);
    lines := ${epochMs(NOW)};
    RETURN NEXT;
  END IF;
  ${returnLarge(s, '0, 0', 'large')}
END $$;
`;
