import { getDistinct, getIds, limitTo, READ_BATCH_SIZE, readInBatches, splitIntoBatches } from './batches.js';
import type { Database } from './database.js';
import { type EdgeDocument, isStateIn, UNFINISHED_STATES } from './documents.js';
import { readTasks } from './task-queries.js';

const IS_UNDECIDED = { status: { $in: ['new', 'open'] } } as const;
/** Leaves out the edges of debounced successors. */
export const IS_DEPENDENCY = { follows: { $exists: false } } as const;

export const getParentIds = (edges: EdgeDocument[]): string[] => edges.map(({ parent }) => parent);
export const getChildIds = (edges: EdgeDocument[]): string[] => edges.map(({ child }) => child);

export function readUndecidedEdges(db: Database, parentIds: string[], limit: number): Promise<EdgeDocument[]> {
  const options = { ...db.shortTimeout, hint: 'parent', ...limitTo(limit) };
  return readInBatches(parentIds, (ids) => db.edges.find({ parent: { $in: ids }, ...IS_UNDECIDED }, options).toArray());
}

/** Applies `changes` to those of `edges` that are not yet `satisfied` or `failed`. */
export async function updateUndecidedEdges(
  db: Database,
  edges: EdgeDocument[],
  changes: Pick<EdgeDocument, 'status' | 'ending'>,
): Promise<void> {
  const options = { ...db.shortTimeout, hint: '_id_' };
  for (const batch of splitIntoBatches(getIds(edges))) {
    await db.edges.updateMany({ _id: { $in: batch }, ...IS_UNDECIDED }, { $set: changes }, options);
  }
}

/** Records that the edges of `childIds` may outlive their child, so that pruning checks them later. */
export async function addOrphanCandidates(db: Database, childIds: string[]): Promise<void> {
  if (childIds.length === 0) return;
  const update = { $currentDate: { since: true } } as const;
  const upserts = childIds.map((_id) => ({ updateOne: { filter: { _id }, update, upsert: true } }));
  await db.orphanCandidates.bulkWrite(upserts, db.longTimeout);
}

/** Deletes the edges of `childIds`, which must not exist as tasks. */
export async function deleteEdges(db: Database, childIds: string[]): Promise<void> {
  for (const batch of splitIntoBatches(childIds)) {
    await db.edges.deleteMany({ child: { $in: batch } }, { ...db.longTimeout, hint: 'child' });
    await db.orphanCandidates.deleteMany({ _id: { $in: batch } }, db.longTimeout);
  }
}

/** Maps each of `parentIds` that has an unfinished dependent to the id of one such dependent. */
export async function findUnfinishedDependents(
  db: Database,
  parentIds: string[],
  { includeUncommitted }: { includeUncommitted: boolean },
): Promise<Map<string, string>> {
  const dependents = new Map<string, string>();
  const options = {
    ...db.longTimeout,
    projection: { parent: 1, child: 1 },
    hint: 'parent',
    batchSize: READ_BATCH_SIZE,
  };
  const cursor = db.edges.find({ parent: { $in: parentIds }, ...IS_DEPENDENCY }, options);
  try {
    while (dependents.size < parentIds.length && (await cursor.hasNext())) {
      const edges = cursor.readBufferedDocuments().filter(({ parent }) => !dependents.has(parent));
      const children = await readTasks(db, getDistinct(getChildIds(edges)), { state: 1 }, db.longTimeout, {});
      const states = new Map(children.map(({ _id, state }) => [_id, state]));
      for (const { parent, child } of edges) {
        const state = states.get(child);
        if (state ? isStateIn(UNFINISHED_STATES, state) : includeUncommitted) dependents.set(parent, child);
      }
    }
  } finally {
    await cursor.close();
  }
  return dependents;
}
