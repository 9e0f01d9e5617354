import { claimLine } from './claim.js';
import { epochMs, INDEX_PLANS, NOW } from './fragments.js';

const claimedOn = (s: string, taskIds: string): string => `${s}.task WHERE id = ANY (${taskIds}) AND worker = p_worker`;

const onReceipts = (s: string): string => `ARRAY(SELECT unnest(task_ids) FROM ${s}.receipt WHERE worker = p_worker)`;

export const workers = (s: string): string => `
-- Replaces the receipts that the worker has seen by one for what it still holds. Any other receipt is from a claim
-- whose reply was lost, and stays until its tasks have been handed back.
CREATE FUNCTION ${s}.reconcile(p_worker text, p_ids bigint[], p_claims integer[], p_seen bigint[]) RETURNS json
${INDEX_PLANS} AS $$
DECLARE
  unseen json;
  revoked json;
BEGIN
  DELETE FROM ${s}.receipt WHERE worker = p_worker AND id = ANY (p_seen);
  DELETE FROM ${s}.receipt r WHERE worker = p_worker AND NOT EXISTS (SELECT FROM ${claimedOn(s, 'r.task_ids')} OFFSET 0);
  SELECT json_agg(json_build_object('id', id::text, 'claim', claim)) INTO unseen FROM ${claimedOn(s, onReceipts(s))};
  SELECT json_agg(json_build_object('id', h.id::text, 'claim', h.claim)) INTO revoked
  FROM unnest(p_ids, p_claims) AS h (id, claim)
  WHERE (SELECT t.claim FROM ${s}.task t WHERE t.id = h.id AND t.worker = p_worker) IS DISTINCT FROM h.claim;
  RETURN json_build_object('unseen', coalesce(unseen, '[]'), 'revoked', coalesce(revoked, '[]'), 'now', ${epochMs(NOW)},
    'receipt', CASE WHEN p_ids <> '{}' THEN ${s}.sign_receipt(p_worker, p_ids)::text END);
END $$;

-- Removes a worker that holds no task and has no claim under way.
CREATE FUNCTION ${s}.remove_worker(p_worker text) RETURNS void ${INDEX_PLANS} AS $$
BEGIN
  PERFORM FROM ${s}.worker WHERE id = p_worker FOR UPDATE SKIP LOCKED;
  IF NOT FOUND OR EXISTS (SELECT FROM ${claimedOn(s, onReceipts(s))}) THEN RETURN; END IF;
  DELETE FROM ${s}.receipt WHERE worker = p_worker;
  DELETE FROM ${s}.worker WHERE id = p_worker;
END $$;

-- Returns null if the worker's lease stands, and otherwise the tasks that it holds.
CREATE FUNCTION ${s}.retire(p_worker text) RETURNS json ${INDEX_PLANS} AS $$
DECLARE held json;
BEGIN
  UPDATE ${s}.worker SET retired = true WHERE id = p_worker AND (retired OR seen_at + lease < ${NOW});
  IF NOT FOUND THEN RETURN NULL; END IF;
  SELECT json_agg(t) INTO held FROM (
    SELECT type, ${epochMs('started_at')} AS "claimedAt", ${claimLine('-1')} AS line
    FROM ${claimedOn(s, onReceipts(s))} LIMIT 10000) t;
  IF held IS NULL THEN PERFORM ${s}.remove_worker(p_worker); END IF;
  RETURN coalesce(held, '[]');
END $$;
`;
