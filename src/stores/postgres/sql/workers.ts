import { encodeClaimRow } from './claim.js';
import { INDEX_PLANS, NOW, toEpochMs, VERSION } from './fragments.js';

const RESCUE_BATCH_SIZE = 10_000;

/** Selects the tasks that `p_worker` has claimed, among `taskIds`, which defaults to all of its claim batches. */
const fromClaimedTasks = (
  schema: string,
  taskIds = `ARRAY(SELECT unnest(task_ids) FROM ${schema}.claim_batch WHERE worker = p_worker)`,
): string => `FROM ${schema}.task WHERE id = ANY (${taskIds}) AND worker = p_worker`;

export const defineWorkerFunctions = (schema: string): string => `
-- Replaces the claim batches that the worker has acknowledged by one batch of the claims that it still owns. Any other
-- batch is from a claim whose response was lost, and remains until its tasks have been released.
CREATE OR REPLACE FUNCTION ${schema}.reconcile_claims_${VERSION}(p_worker text, p_ids bigint[], p_claims integer[],
  p_acknowledged_ids bigint[]) RETURNS json ${INDEX_PLANS} AS $$
DECLARE
  orphaned_claims json;
  revoked_claims json;
BEGIN
  DELETE FROM ${schema}.claim_batch WHERE worker = p_worker AND id = ANY (p_acknowledged_ids);
  DELETE FROM ${schema}.claim_batch batch
  WHERE worker = p_worker AND NOT EXISTS (SELECT ${fromClaimedTasks(schema, 'batch.task_ids')} OFFSET 0);
  SELECT json_agg(json_build_object('id', id::text, 'claim', claim)) INTO orphaned_claims FROM (
    SELECT id, claim ${fromClaimedTasks(schema)} EXCEPT SELECT * FROM unnest(p_ids, p_claims)) orphaned;
  SELECT json_agg(json_build_object('id', owned.id::text, 'claim', owned.claim)) INTO revoked_claims
  FROM unnest(p_ids, p_claims) AS owned (id, claim)
  WHERE (SELECT t.claim FROM ${schema}.task t WHERE t.id = owned.id AND t.worker = p_worker) IS DISTINCT FROM owned.claim;
  RETURN json_build_object('orphanedClaims', coalesce(orphaned_claims, '[]'),
    'revokedClaims', coalesce(revoked_claims, '[]'), 'confirmedAt', ${toEpochMs(NOW)},
    'batchId', CASE WHEN p_ids <> '{}' THEN ${schema}.record_claim_batch_${VERSION}(p_worker, p_ids)::text END);
END $$;

-- Deletes the worker's record, unless it has a task or a claim in flight.
CREATE OR REPLACE FUNCTION ${schema}.deregister_worker_${VERSION}(p_worker text) RETURNS void ${INDEX_PLANS} AS $$
BEGIN
  PERFORM FROM ${schema}.worker WHERE id = p_worker FOR UPDATE SKIP LOCKED;
  IF NOT FOUND OR EXISTS (SELECT ${fromClaimedTasks(schema)}) THEN RETURN; END IF;
  DELETE FROM ${schema}.claim_batch WHERE worker = p_worker;
  DELETE FROM ${schema}.worker WHERE id = p_worker;
END $$;

-- Returns null if the worker's lease is valid. Otherwise revokes the lease, and returns one batch of the worker's tasks.
CREATE OR REPLACE FUNCTION ${schema}.expire_worker_${VERSION}(p_worker text) RETURNS json ${INDEX_PLANS} AS $$
DECLARE claimed_tasks json;
BEGIN
  UPDATE ${schema}.worker SET retired = true WHERE id = p_worker AND (retired OR seen_at + lease < ${NOW});
  IF NOT FOUND THEN RETURN NULL; END IF;
  SELECT json_agg(claimed) INTO claimed_tasks FROM (
    SELECT type, ${toEpochMs('started_at')} AS "claimedAt", ${encodeClaimRow('-1')} AS "encodedRow"
    ${fromClaimedTasks(schema)} LIMIT ${RESCUE_BATCH_SIZE}) claimed;
  IF claimed_tasks IS NULL THEN PERFORM ${schema}.deregister_worker_${VERSION}(p_worker); END IF;
  RETURN coalesce(claimed_tasks, '[]');
END $$;
`;
