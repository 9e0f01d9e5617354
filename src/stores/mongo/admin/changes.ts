import type { Document } from 'mongodb';
import { ownsKey } from '../../../core/key-policy.js';
import type { AdminStore, Changes, RetryCandidate } from '../../../core/store/admin.store.js';
import type { TaskStatus } from '../../../core/task.js';
import { getIds, READ_BATCH_SIZE, splitIntoBatches } from '../batches.js';
import type { StoreContext } from '../context.js';
import { createId } from '../create-id.js';
import { type EdgeDocument, FINISHED_STATES, IS_PENDING, type TaskDocument } from '../documents.js';
import { findUnfinishedDependents, getParentIds, IS_DEPENDENCY } from '../edges.js';
import { ERROR_CODES, hasCode } from '../errors.js';
import { getRescheduledFields, NOW, REMOVE, toLiteral, UNCLAIMED_FIELDS } from '../expressions.js';
import { getScopedKey, readTasksByKey, releaseKeys, toKeyedTask } from '../keys.js';
import { deleteFinishedTasks } from '../maintenance/delete-tasks.js';
import { NOTIFICATION_PROJECTION } from '../task-mapping.js';
import { compareEnqueueOrder, filterIds, readStatuses, readTasks } from '../task-queries.js';

const IS_RETRYABLE = { state: { $in: ['ERROR', 'CANCELLED'] as const } };
const RETRY_PROJECTION = { type: 1, key: 1, seq: 1, dependent: 1, runsAnyway: 1 };

const REQUEUED_FIELDS: Document = {
  ...UNCLAIMED_FIELDS,
  state: { $cond: ['$dependent', 'blocked', 'ready'] },
  unseen: '$dependent',
  slot: { $cond: ['$key', 0, REMOVE] },
  ...Object.fromEntries(['finishedAt', 'retryCount', 'interruptions', 'crashes'].map((field) => [field, REMOVE])),
};

export async function listRetryCandidates(db: StoreContext, ids: string[]): Promise<RetryCandidate[]> {
  const tasks = await readTasks(db, ids, RETRY_PROJECTION, db.longTimeout, IS_RETRYABLE);
  const [tasksByKey, now, { edges, parentStatuses }] = await Promise.all([
    readTasksByKey(db, tasks, db.longTimeout),
    db.clock.estimate(),
    readDependencies(db, tasks),
  ]);
  const failedParents = new Map<string, RetryCandidate['failedParent']>();
  for (const { child, parent } of edges) {
    const status = parentStatuses.get(parent);
    if (status === 'ERROR' || status === 'CANCELLED') failedParents.getOrInsert(child, { id: parent, status });
  }
  const findKeyOwner = (task: TaskDocument): TaskDocument | undefined =>
    tasksByKey.get(getScopedKey(task))?.find((other) => other._id !== task._id && ownsKey(toKeyedTask(other), now));
  tasks.sort((a, b) => compareEnqueueOrder(b, a));
  return tasks.map((task) => ({
    id: task._id,
    type: task.type,
    key: task.key ?? null,
    keyOwnerId: task.key === undefined ? undefined : findKeyOwner(task)?._id,
    hasDependencies: task.dependent ?? false,
    failedParent: failedParents.get(task._id),
    runOnDependencyFailure: task.runsAnyway ?? false,
  }));
}

export async function requeueTasks(
  db: StoreContext,
  requests: Parameters<AdminStore['requeue']>[0],
): Promise<string[]> {
  const adminId = createId();
  const ids = requests.map(({ id }) => id);
  const tasks = await readTasks(db, ids, RETRY_PROJECTION, db.longTimeout, IS_RETRYABLE);
  await resetDependencies(db, tasks);
  const [tasksByKey, now] = await Promise.all([readTasksByKey(db, tasks, db.longTimeout), db.clock.estimate()]);
  const formerOwners = [...tasksByKey.values()].flat().filter((task) => !ownsKey(toKeyedTask(task), now));
  await releaseKeys(db, getIds(formerOwners), db.longTimeout);

  const keepRunAtIds = requests.filter(({ keepRunAt }) => keepRunAt).map(({ id }) => id);
  const runAt = { $cond: [{ $in: ['$_id', toLiteral(keepRunAtIds)] }, { $min: ['$runAt', NOW] }, NOW] };
  const update = [{ $set: { ...REQUEUED_FIELDS, runAt, adminId } }];
  try {
    await db.tasks.updateMany({ _id: { $in: ids }, ...IS_RETRYABLE }, update, { ...db.longTimeout, hint: '_id_' });
  } catch (error) {
    // A duplicate key means that an enqueue has taken one of the keys. The caller retries the unchanged tasks.
    if (!hasCode(error, ERROR_CODES.duplicateKey)) throw error;
  }
  const changedIds = await readBackAndNotify(db, ids, adminId);
  // A dependent that is still blocked must wait for the requeued tasks again.
  const decidedEdges = { parent: { $in: changedIds }, status: { $in: ['failed', 'satisfied'] as const } };
  await db.edges.updateMany(decidedEdges, { $set: { status: 'new' } }, { ...db.longTimeout, hint: 'parent' });
  return changedIds;
}

async function readDependencies(
  db: StoreContext,
  tasks: TaskDocument[],
): Promise<{ edges: EdgeDocument[]; parentStatuses: Map<string, TaskStatus> }> {
  const childIds = getIds(tasks.filter(({ dependent }) => dependent));
  if (childIds.length === 0) return { edges: [], parentStatuses: new Map() };
  const options = { ...db.longTimeout, hint: 'child', batchSize: READ_BATCH_SIZE };
  const edges = await db.edges.find({ child: { $in: childIds }, ...IS_DEPENDENCY }, options).toArray();
  return { edges, parentStatuses: await readStatuses(db, getParentIds(edges), db.longTimeout) };
}

/** Deletes the edges from `tasks` to deleted parents, and resets those whose decision may have changed. */
async function resetDependencies(db: StoreContext, tasks: TaskDocument[]): Promise<void> {
  const { edges, parentStatuses } = await readDependencies(db, tasks);
  for (const batch of splitIntoBatches(getIds(edges.filter(({ parent }) => !parentStatuses.has(parent))))) {
    await db.edges.deleteMany({ _id: { $in: batch } }, db.longTimeout);
  }
  const stale = edges.filter(
    ({ parent, status }) => status !== 'satisfied' || parentStatuses.get(parent) !== 'COMPLETED',
  );
  for (const batch of splitIntoBatches(getIds(stale))) {
    await db.edges.updateMany({ _id: { $in: batch } }, { $set: { status: 'new' } }, db.longTimeout);
  }
}

export async function runTasksNow(db: StoreContext, ids: string[]): Promise<string[]> {
  const adminId = createId();
  const filter = { _id: { $in: ids }, ...IS_PENDING, $expr: { $gt: ['$runAt', NOW] } };
  const update = [{ $set: { ...getRescheduledFields(NOW), adminId } }];
  await db.tasks.updateMany(filter, update, { ...db.longTimeout, hint: '_id_' });
  return readBackAndNotify(db, ids, adminId);
}

export async function removeTasks(db: StoreContext, ids: string[]): Promise<Changes> {
  const filter = { state: { $in: FINISHED_STATES } };
  const finishedIds = [...(await filterIds(db, ids, db.longTimeout, filter))];
  const dependents = await findUnfinishedDependents(db, finishedIds, { includeUncommitted: false });
  const deletableIds = finishedIds.filter((id) => !dependents.has(id));
  return {
    changed: await deleteFinishedTasks(db, deletableIds, filter),
    rejected: [...dependents].map(([id, other]) => ({ id, reason: 'awaited', other })),
  };
}

/** Returns those of `ids` that the write with `adminId` changed, and notifies the workers of them. */
async function readBackAndNotify(db: StoreContext, ids: string[], adminId: string): Promise<string[]> {
  const tasks = await readTasks(db, ids, NOTIFICATION_PROJECTION, db.longTimeout, { adminId });
  await db.notifyWorkers(tasks);
  return getIds(tasks);
}
