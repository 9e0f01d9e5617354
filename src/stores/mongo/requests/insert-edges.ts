import type { ClientSession } from 'mongodb';
import { decideDependency, type DependencyStatus } from '../../../core/dependency-policy.js';
import { UnknownDependencyError } from '../../../core/errors.js';
import { getDistinct, splitIntoBatches } from '../batches.js';
import type { StoreContext } from '../context.js';
import { type EdgeDocument, getEdgeId } from '../documents.js';
import { addOrphanCandidates, deleteEdges, getChildIds, getParentIds, updateUndecidedEdges } from '../edges.js';
import { filterIds, filterUnfinishedIds, readStatuses } from '../task-queries.js';
import type { InsertEntry } from './insert-plan.js';

/**
 * Stores the entries' dependencies, or throws `UnknownDependencyError`. Edges are written before their child and
 * outside its transaction, so that pruning sees them and keeps the parents while the child is uncommitted.
 *
 * A child that only has to wait gets `openEdges`, which saves the workers a write to the child and to each edge. The
 * caller must then call `recheckParents`. That cannot be guaranteed after an app's commit, so not with a `session`.
 */
export async function insertEdges(db: StoreContext, entries: InsertEntry[], session?: ClientSession): Promise<void> {
  const children = entries.filter(({ task }) => task.after?.length);
  if (children.length === 0) return;
  const childIds = children.map(({ id }) => id);
  const status = session ? 'new' : 'open';
  const edgesByChild = children.map(({ id: child, task: { after, runOnDependencyFailure: runsAnyway } }) =>
    after!.map((parent): EdgeDocument => ({ _id: getEdgeId(child, parent), child, parent, status, runsAnyway })),
  );
  const edges = edgesByChild.flat();
  await addOrphanCandidates(db, childIds);
  await db.edges.insertMany(edges, db.longTimeout);

  const statuses = await readStatuses(db, getParentIds(edges), db.longTimeout);
  const missingIds = getDistinct(getParentIds(edges)).filter((id) => !statuses.has(id));
  const uncommittedIds = session && (await filterIds(db, missingIds, { session }));
  const unknownId = missingIds.find((id) => !uncommittedIds?.has(id));
  if (unknownId !== undefined) {
    await deleteEdges(db, childIds);
    throw new UnknownDependencyError(unknownId);
  }
  // A parent that only the caller's transaction can see counts as PENDING until that transaction commits.
  const decideEdge = ({ parent, runsAnyway }: EdgeDocument): DependencyStatus =>
    decideDependency(statuses.get(parent) ?? 'PENDING', runsAnyway);
  const { satisfied = [], failed = [] } = Object.groupBy(edges, decideEdge);
  // This is stored now, because a pruner that read the edges just before the insert may be about to delete the parent.
  await updateUndecidedEdges(db, satisfied, { status: 'satisfied' });
  if (session) return;

  await updateUndecidedEdges(db, failed, { status: 'new' });
  for (const [index, child] of children.entries()) {
    const childEdges = Object.groupBy(edgesByChild[index]!, decideEdge);
    if (!childEdges.failed) child.openEdges = childEdges.open;
  }
}

/**
 * Runs after the children are stored. A parent that finished since `insertEdges` may have found no child to resolve,
 * so its children are flagged for the workers. If the process dies before this, the sweep finds them.
 */
export async function recheckParents(db: StoreContext, entries: InsertEntry[]): Promise<void> {
  const edges = entries.flatMap(({ openEdges = [] }) => openEdges);
  const unfinishedIds = await filterUnfinishedIds(db, getParentIds(edges));
  const staleEdges = edges.filter(({ parent }) => !unfinishedIds.has(parent));
  await updateUndecidedEdges(db, staleEdges, { status: 'new' });
  for (const batch of splitIntoBatches(getDistinct(getChildIds(staleEdges)))) {
    await db.updateUnlockedTasks(batch, { state: 'blocked' }, { $set: { unseen: true } });
  }
}
