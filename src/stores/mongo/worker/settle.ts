import type { AnyBulkWriteOperation, Document } from 'mongodb';
import { noop } from '../../../core/noop.js';
import type { Settlement, SettleReport, SettleStatus } from '../../../core/store/worker.store.js';
import { getDistinct } from '../batches.js';
import type { StoreContext } from '../context.js';
import { createId } from '../create-id.js';
import { getOutcomeId, IS_PROCESSING, isStateIn, PROCESSING_STATES, type TaskDocument } from '../documents.js';
import { readUndecidedEdges } from '../edges.js';
import { isTransient } from '../errors.js';
import {
  addToNow,
  appendAttempt,
  getDueState,
  getFinishedFields,
  REMOVE,
  toLiteral,
  UNCLAIMED_FIELDS,
} from '../expressions.js';
import { deleteCommittedOutcomes, fenceClaims } from '../outcomes.js';
import { insertInStoreTransaction } from '../requests/insert.js';
import { NOTIFICATION_PROJECTION } from '../task-mapping.js';
import { readTasks } from '../task-queries.js';

type Statuses = Map<Settlement, SettleStatus>;

const READ_BACK_PROJECTION = { ...NOTIFICATION_PROJECTION, claim: 1, changeId: 1 };

export async function settleClaims(db: StoreContext, input: Settlement[]): Promise<SettleReport> {
  const statuses: Statuses = new Map();
  const settlements = await applyFences(db, input, statuses);

  // One write has at most one settlement for each task. A second one goes in a later write, which checks its claim.
  for (let remaining = settlements; (remaining = remaining.filter((each) => !statuses.has(each))).length > 0;) {
    const batch = new Map<string, Settlement>();
    for (const settlement of remaining) {
      if (settlement.errorHandlerTask) statuses.set(settlement, await applyWithErrorHandler(db, settlement));
      else batch.getOrInsert(settlement.id, settlement);
    }
    if (batch.size > 0) await applyBatch(db, batch, statuses);
  }

  const applied = settlements.filter((settlement) => statuses.get(settlement) === 'applied');
  const finishedIds = applied.filter(({ status }) => status !== 'PENDING').map(({ id }) => id);
  const committedClaims = applied.filter(({ committed }) => committed);
  // The tasks are settled even if these fail. The tick and pruning then do the same work later.
  const [hasDependents = true] = await Promise.all([
    mayHaveDependents(db, finishedIds).catch(noop),
    deleteCommittedOutcomes(db, committedClaims).catch(noop),
  ]);
  const getReportedStatus = (settlement: Settlement, index: number): SettleStatus =>
    settlement !== input[index] && statuses.get(settlement) === 'applied' ? 'committed' : statuses.get(settlement)!;
  return { statuses: settlements.map(getReportedStatus), hasDependents };
}

/** Inserts the requested fences. Returns `settlements`, with a completion for each that has a committed outcome. */
async function applyFences(db: StoreContext, settlements: Settlement[], statuses: Statuses): Promise<Settlement[]> {
  const claims = settlements.filter(({ fence }) => fence);
  if (claims.length === 0) return settlements;
  await db.sessions.terminateByClaims(claims);
  const tasks = await readTasks(
    db,
    getDistinct(claims.map(({ id }) => id)),
    { claim: 1 },
    db.shortTimeout,
    IS_PROCESSING,
  );
  const claimNumbers = new Map(tasks.map(({ _id, claim }) => [_id, claim]));
  const isValid = ({ id, claim }: Settlement): boolean => claimNumbers.get(id) === claim;
  const outcomes = await fenceClaims(db, claims.filter(isValid));

  return settlements.map((settlement) => {
    if (!settlement.fence) return settlement;
    const outcome = outcomes.get(getOutcomeId(settlement));
    if (!outcome) statuses.set(settlement, isValid(settlement) ? 'locked' : 'stale');
    if (!outcome || outcome.fencedAt) return settlement;
    const { id, claim, worker, progress } = settlement;
    return { id, claim, worker, progress, status: 'COMPLETED', result: outcome.result, committed: true };
  });
}

/** `batch` maps task ids to settlements. Settlements with equal content share one `updateMany`. */
async function applyBatch(db: StoreContext, batch: Map<string, Settlement>, statuses: Statuses): Promise<void> {
  const changeId = createId();
  const ids = [...batch.keys()];
  const { result } = await db.skipLocked.write(ids, (unlockedIds, options) => {
    const idsByContent = Map.groupBy(unlockedIds, (id) => getContentKey(batch.get(id)!));
    const writes = [...idsByContent.values()].map((group) => toWrite(group, batch.get(group[0]!)!, changeId));
    return db.tasks.bulkWrite(writes, options);
  });

  // If every write was applied, only the PENDING tasks are read back, for their notification.
  const isComplete = result?.modifiedCount === ids.length;
  const readBackIds = isComplete ? ids.filter((id) => batch.get(id)!.status === 'PENDING') : ids;
  const tasks = await readTasks(db, readBackIds, READ_BACK_PROJECTION, db.shortTimeout);
  const tasksById = new Map(tasks.map((task) => [task._id, task]));
  for (const [id, settlement] of batch) {
    const task = tasksById.get(id);
    const isClaimed = task?.claim === settlement.claim && isStateIn(PROCESSING_STATES, task.state);
    if (isComplete || task?.changeId === changeId) statuses.set(settlement, 'applied');
    else statuses.set(settlement, isClaimed ? 'locked' : 'stale');
  }
  if (tasks.length > 0) await db.notifyWorkers(tasks.filter((task) => task.changeId === changeId));
}

async function applyWithErrorHandler(db: StoreContext, settlement: Settlement): Promise<SettleStatus> {
  try {
    const inserted = await db.sessions.runAtomically(async (options) => {
      const { modifiedCount } = await db.tasks.bulkWrite([toWrite([settlement.id], settlement, createId())], options);
      return modifiedCount > 0 ? insertInStoreTransaction(db, [settlement.errorHandlerTask!], options) : undefined;
    });
    if (!inserted) return 'stale';
    db.notifier.publish(inserted.notification);
    return 'applied';
  } catch (error) {
    if (isTransient(error)) return 'locked';
    throw error;
  }
}

/** Whether a blocked task may depend on one of `finishedIds`. Costs one index seek if no task is blocked. */
async function mayHaveDependents(db: StoreContext, finishedIds: string[]): Promise<boolean> {
  if (finishedIds.length === 0) return false;
  const options = { ...db.shortTimeout, projection: { unseen: 1 }, hint: 'blocked', sort: { unseen: -1 } } as const;
  const blockedTask = await db.tasks.findOne({ state: 'blocked' }, options);
  return blockedTask !== null && (blockedTask.unseen ?? (await readUndecidedEdges(db, finishedIds, 1)).length > 0);
}

function getContentKey(settlement: Settlement): string {
  const { claim, status, result, delayMs, counters, errorMessage, progress, attempt } = settlement;
  if ((result ?? delayMs ?? counters ?? errorMessage ?? progress ?? attempt) === undefined) return status + claim;
  return JSON.stringify({ claim, status, result, delayMs, counters, errorMessage, progress, attempt });
}

function toWrite(ids: string[], settlement: Settlement, changeId: string): AnyBulkWriteOperation<TaskDocument> {
  const filter = { _id: { $in: ids }, claim: settlement.claim, ...IS_PROCESSING };
  return { updateMany: { filter, update: [{ $set: { ...getChanges(settlement), changeId } }], hint: '_id_' } };
}

function getChanges({ status, result, delayMs, counters, errorMessage, progress, attempt }: Settlement): Document {
  const changes = {
    retryCount: counters?.retryCount,
    interruptions: counters?.interruptions,
    crashes: counters?.crashes,
    result: toLiteral(result),
    errorMessage: status === 'COMPLETED' ? REMOVE : toLiteral(errorMessage),
    progress: toLiteral(progress),
    attempts: attempt && appendAttempt(attempt),
  };
  if (status !== 'PENDING') return { ...changes, ...getFinishedFields(status) };
  if (delayMs === undefined) return { ...changes, ...UNCLAIMED_FIELDS, state: 'ready' };
  return { ...changes, ...UNCLAIMED_FIELDS, runAt: addToNow(delayMs), state: getDueState(addToNow(delayMs)) };
}
