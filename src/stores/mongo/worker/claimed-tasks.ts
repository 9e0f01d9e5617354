import { type Claim, getClaimKey } from '../../../core/store/claim.js';
import type { ClaimDetails, ClaimedTask, ClaimRequest, ReconcileReport } from '../../../core/store/worker.store.js';
import { BATCH_SIZE, getDistinct } from '../batches.js';
import type { StoreContext } from '../context.js';
import { createId } from '../create-id.js';
import { IS_PROCESSING, type PROCESSING_STATES, type TaskDocument } from '../documents.js';
import { NOW, REMOVE, toLiteral, UNCLAIMED_FIELDS } from '../expressions.js';
import { CLAIM_PROJECTION, toClaimedTask } from '../task-mapping.js';
import { readTasks } from '../task-queries.js';

/**
 * Claims those of `ids` that are still ready, and returns them in the order of `ids`. One task is claimed with
 * `findOneAndUpdate`. Several are updated with a new `transId` and read back by it. The filter need not check `runAt`,
 * because every write that postpones a task also changes its `state`.
 */
export async function claimByIds(
  db: StoreContext,
  ids: string[],
  state: (typeof PROCESSING_STATES)[number],
  { worker, inlineBytes }: Pick<ClaimRequest, 'worker' | 'inlineBytes'>,
): Promise<ClaimedTask[]> {
  if (ids.length === 0) return [];
  const transId = createId();
  const $set = { state, worker: toLiteral(worker), transId, startedAt: NOW, claim: { $add: ['$claim', 1] } };
  const payload = { $cond: [{ $lte: [{ $strLenBytes: '$payload' }, inlineBytes] }, '$payload', REMOVE] };
  const projection = { ...CLAIM_PROJECTION, payload };

  const { result } = await db.skipLocked.write(ids, async (unlockedIds, options) => {
    if (ids.length === 1) {
      const updateOptions = { ...options, projection, returnDocument: 'after' } as const;
      const task = await db.tasks.findOneAndUpdate({ _id: ids[0]!, state: 'ready' }, [{ $set }], updateOptions);
      return task ? [task as TaskDocument] : [];
    }
    const filter = { _id: { $in: unlockedIds }, state: 'ready' } as const;
    const { modifiedCount } = await db.tasks.updateMany(filter, [{ $set }], { ...options, hint: '_id_' });
    return modifiedCount === 0 ? [] : undefined;
  });
  if (result?.length === 0) return [];

  // The lease is read after the write, so a rescuer that revokes it after this read will find these tasks.
  const [documents, workerRecord] = await Promise.all([
    result ?? readTasks(db, ids, projection, db.shortTimeout, { transId, state }),
    // A filter on `_id` alone lets the server skip query planning.
    db.workers.findOne({ _id: worker }, { ...db.shortTimeout, projection: { retired: 1 } }),
  ]);
  const documentsById = new Map(documents.map((document) => [document._id, document]));
  const tasks = ids.filter((id) => documentsById.has(id)).map((id) => toClaimedTask(documentsById.get(id)!));
  if (workerRecord && !workerRecord.retired) return tasks;
  await releaseClaims(db, tasks);
  return [];
}

/** Undoes claims that were never returned to the engine. A task that stays claimed is later reconciled or rescued. */
export async function releaseClaims(db: StoreContext, tasks: ClaimedTask[]): Promise<void> {
  if (tasks.length === 0) return;
  const filters = new Map(tasks.map(({ id, claim }) => [id, { _id: id, claim, ...IS_PROCESSING }]));
  const update = [{ $set: { state: 'ready', ...UNCLAIMED_FIELDS } }];
  await db.skipLocked.write([...filters.keys()], (unlockedIds, options) => {
    const writes = unlockedIds.map((id) => ({ updateOne: { filter: filters.get(id)!, update } }));
    return db.tasks.bulkWrite(writes, options);
  });
  db.notifier.publish({ types: getDistinct(tasks.map(({ type }) => type)) });
}

export async function updateClaimedTask(
  db: StoreContext,
  { id, claim }: Claim,
  changes: ClaimDetails,
): Promise<boolean> {
  const update = { $set: { progress: changes.progress, alone: changes.isolated || undefined } };
  let isUpdated = false;
  await db.skipLocked.write([id], async (_, options) => {
    isUpdated = (await db.tasks.updateOne({ _id: id, claim, ...IS_PROCESSING }, update, options)).matchedCount > 0;
  });
  return isUpdated;
}

export async function reconcileClaims(
  db: StoreContext,
  worker: string,
  ownedClaims: Claim[],
): Promise<ReconcileReport> {
  // The time is read before the claims, so that `confirmedAt` is never later than the confirmation.
  const confirmedAt = await db.clock.estimate();
  const batchSize = ownedClaims.length + BATCH_SIZE;
  const options = { ...db.shortTimeout, projection: { claim: 1 }, hint: 'running', batchSize };
  const documents = await db.tasks.find({ worker, ...IS_PROCESSING }, options).toArray();
  const storedClaims = documents.map(({ _id, claim }) => ({ id: _id, claim }));
  const orphanedClaims = subtractClaims(storedClaims, ownedClaims);
  return { orphanedClaims, revokedClaims: subtractClaims(ownedClaims, storedClaims), confirmedAt };
}

function subtractClaims(claims: Claim[], excludedClaims: Claim[]): Claim[] {
  const excludedKeys = new Set(excludedClaims.map(getClaimKey));
  return claims.filter((claim) => !excludedKeys.has(getClaimKey(claim))).map(({ id, claim }) => ({ id, claim }));
}
