import type { Document } from 'mongodb';
import { decideDependency, formatDependencyFailure } from '../../../core/dependency-policy.js';
import type { DependencyResolution } from '../../../core/store/maintenance.store.js';
import { BATCH_SIZE, getDistinct, getIds, limitTo } from '../batches.js';
import type { StoreContext } from '../context.js';
import { createId } from '../create-id.js';
import { type EdgeDocument, getEdgeId, isStateIn, type TaskDocument, UNFINISHED_STATES } from '../documents.js';
import { getChildIds, getParentIds, readUndecidedEdges, updateUndecidedEdges } from '../edges.js';
import { ERROR_CODES, hasCode } from '../errors.js';
import { getDueState, getFinishedFields, REMOVE, toLiteral } from '../expressions.js';
import { getScopedKey, readTasksByKey, releaseKeys } from '../keys.js';
import { NOTIFICATION_PROJECTION } from '../task-mapping.js';
import { filterUnfinishedIds, readStatuses, readTasks } from '../task-queries.js';

/** The position of the sweep, which pages through all open edges and blocked tasks to find missed parents. */
export interface SweepCursor {
  edgeId: string;
  taskId: string;
}

/** Decides each edge once, and then each child from its stored edges, so that a fan-in takes linear time. */
export async function resolveDependents(
  db: StoreContext,
  parentIds: string[],
  cursor?: SweepCursor,
): Promise<DependencyResolution> {
  const page = { ...db.shortTimeout, ...limitTo(BATCH_SIZE), sort: { _id: 1 } } as const;
  const readEdgePage = (filter: Document) => db.edges.find(filter, { ...page, hint: 'undecided' }).toArray();
  const readTaskPage = (filter: Document) =>
    db.tasks.find({ state: 'blocked', ...filter }, { ...page, hint: 'blocked', projection: { _id: 1 } }).toArray();
  const [newEdges, parentEdges, sweptEdges, uncheckedTasks, sweptTasks] = await Promise.all([
    readEdgePage({ status: 'new' }),
    readUndecidedEdges(db, parentIds, BATCH_SIZE),
    cursor ? readEdgePage({ status: 'open', _id: { $gt: cursor.edgeId } }) : [],
    readTaskPage({ unseen: true }),
    cursor ? readTaskPage({ unseen: null, _id: { $gt: cursor.taskId } }) : [],
  ]);
  const decidedEdges = await resolveEdges(db, [...newEdges, ...parentEdges, ...sweptEdges]);
  const childIds = getDistinct([...getChildIds(decidedEdges), ...getIds(uncheckedTasks), ...getIds(sweptTasks)]);
  const { changedTasks, lockedCount } = await writeChanges(db, await planChanges(db, childIds));
  if (cursor) {
    cursor.edgeId = sweptEdges[BATCH_SIZE - 1]?._id ?? '';
    cursor.taskId = sweptTasks[BATCH_SIZE - 1]?._id ?? '';
  }
  const cancelledIds = getIds(changedTasks.filter(({ state }) => state === 'CANCELLED'));
  const hasMore =
    newEdges.length === BATCH_SIZE ||
    (parentEdges.length >= BATCH_SIZE && decidedEdges.length > 0) ||
    (uncheckedTasks.length === BATCH_SIZE && lockedCount < BATCH_SIZE);
  return { cancelledIds, hasReleasedTasks: changedTasks.length > cancelledIds.length, hasMore };
}

/** Stores the result of `decideDependency` in each edge. Returns the edges that are now `satisfied` or `failed`. */
async function resolveEdges(db: StoreContext, edges: EdgeDocument[]): Promise<EdgeDocument[]> {
  const statuses = await readStatuses(db, getParentIds(edges), db.shortTimeout);
  // A missing parent may be in the same open transaction as its child, which can commit between two reads. So the
  // parent counts as deleted only if it is still missing after its child was found.
  const edgesWithoutParent = edges.filter(({ parent }) => !statuses.has(parent));
  const existingChildren = await readStatuses(db, getChildIds(edgesWithoutParent), db.shortTimeout);
  const missingIds = getParentIds(edgesWithoutParent.filter(({ child }) => existingChildren.has(child)));
  for (const [id, status] of await readStatuses(db, missingIds, db.shortTimeout)) statuses.set(id, status);

  // Failed edges are grouped by their parent's status, which they store.
  const edgesByResult = Map.groupBy(edges, ({ parent, child, runsAnyway }) => {
    const parentStatus = statuses.get(parent) ?? (existingChildren.has(child) ? 'deleted' : 'PENDING');
    const status = decideDependency(parentStatus, runsAnyway);
    return status === 'failed' ? parentStatus : status;
  });
  for (const [result, group] of edgesByResult) {
    const changedEdges = group.filter(({ status }) => status !== result);
    const isFailed = result !== 'open' && result !== 'satisfied';
    await updateUndecidedEdges(db, changedEdges, isFailed ? { status: 'failed', ending: result } : { status: result });
  }
  edgesByResult.delete('open');
  return [...edgesByResult.values()].flat();
}

/** Returns the fields to set on each of `childIds` that must be cancelled, released, or only marked as checked. */
async function planChanges(db: StoreContext, childIds: string[]): Promise<Map<string, Document | undefined>> {
  const projection = { type: 1, key: 1, slot: 1, unseen: 1 };
  const children = await readTasks(db, childIds, projection, db.shortTimeout, { state: 'blocked' });
  const changes = new Map<string, Document | undefined>();
  if (children.length === 0) return changes;
  const firstEdges = await readFirstEdges(db, getIds(children));
  for (const child of children) {
    const edge = firstEdges.get(child._id);
    const isSatisfied = !edge || edge.status === 'satisfied';
    if (edge?.status === 'failed') {
      const errorMessage = toLiteral(formatDependencyFailure(edge.parent, edge.ending!));
      changes.set(child._id, { ...getFinishedFields('CANCELLED'), errorMessage });
    } else if (isSatisfied && (child.slot !== 1 || (await promoteSuccessor(db, child)))) {
      changes.set(child._id, { state: getDueState('$runAt') });
    } else if (child.unseen) {
      changes.set(child._id, undefined);
    }
  }
  return changes;
}

async function writeChanges(
  db: StoreContext,
  changes: Map<string, Document | undefined>,
): Promise<{ changedTasks: TaskDocument[]; lockedCount: number }> {
  if (changes.size === 0) return { changedTasks: [], lockedCount: 0 };
  const changeId = createId();
  const ids = [...changes.keys()];
  const { lockedIds } = await db.skipLocked.write(ids, (unlockedIds, options) => {
    const idsByChange = Map.groupBy(unlockedIds, (id) => JSON.stringify(changes.get(id)));
    const writes = [...idsByChange.values()].map((group) => {
      const fields = changes.get(group[0]!);
      const update = [{ $set: { ...(fields && { ...fields, changeId }), unseen: REMOVE } }];
      return { updateMany: { filter: { _id: { $in: group }, state: 'blocked' as const }, update, hint: '_id_' } };
    });
    return db.tasks.bulkWrite(writes, options);
  });
  const changedTasks = await readTasks(db, ids, NOTIFICATION_PROJECTION, db.shortTimeout, { changeId });
  await db.notifyWorkers(changedTasks);
  return { changedTasks, lockedCount: lockedIds.length };
}

/** Reads each child's first edge in `status` order, with one index seek however many parents the child has. */
async function readFirstEdges(db: StoreContext, childIds: string[]): Promise<Map<string, EdgeDocument>> {
  const fields = { status: { $first: '$status' }, parent: { $first: '$parent' }, ending: { $first: '$ending' } };
  const pipeline = [
    { $match: { child: { $in: childIds } } },
    { $sort: { child: 1, status: 1 } },
    { $group: { _id: '$child', ...fields } },
  ];
  const options = { ...db.shortTimeout, hint: 'child', batchSize: childIds.length + 1 };
  const rows = await db.edges.aggregate<EdgeDocument>(pipeline, options).toArray();
  return new Map(rows.map((row) => [row._id, row]));
}

/**
 * Tries to move a debounced successor to `slot` 0, so that the unique index decides whether it may run. If an
 * unfinished task has that slot, it adds an edge to that task, so that the successor is checked when the task finishes.
 */
async function promoteSuccessor(db: StoreContext, successor: TaskDocument): Promise<boolean> {
  const child = successor._id;
  const tasksByKey = await readTasksByKey(db, [successor], db.shortTimeout);
  const owner = tasksByKey.get(getScopedKey(successor))?.find(({ slot }) => slot === 0);
  if (owner && owner._id !== child && isStateIn(UNFINISHED_STATES, owner.state)) {
    const $set = { child, parent: owner._id, status: 'new', runsAnyway: true, follows: true } as const;
    await db.edges.updateOne({ _id: getEdgeId(child, owner._id) }, { $set }, { ...db.shortTimeout, upsert: true });
    // The owner is read again because it may have finished before the edge was stored.
    if ((await filterUnfinishedIds(db, [owner._id])).size > 0) return false;
  }
  try {
    const ids = owner ? [child, owner._id] : [child];
    const { lockedIds } = await db.skipLocked.write(ids, async (unlockedIds, options) => {
      if (owner && unlockedIds.includes(owner._id)) await releaseKeys(db, [owner._id], options);
      if (unlockedIds.length < ids.length) return;
      await db.tasks.updateOne({ _id: child, slot: 1 }, { $set: { slot: 0 } }, options);
    });
    if (lockedIds.length > 0) return false;
  } catch (error) {
    if (hasCode(error, ERROR_CODES.duplicateKey)) return false;
    throw error;
  }
  await db.edges.deleteMany({ child, follows: true }, { ...db.shortTimeout, hint: 'child' });
  return true;
}
