import type { Document } from 'mongodb';
import { getIds } from '../batches.js';
import type { StoreContext } from '../context.js';
import { addOrphanCandidates, deleteEdges } from '../edges.js';
import { filterIds, readTasks } from '../task-queries.js';

const KEY_FIELDS = { type: 1, key: 1, slot: 1, finishedAt: 1, uniqueForMs: 1 };
const TO_TOMBSTONE = [
  { $project: { ...KEY_FIELDS, state: 'held', heldUntil: { $add: ['$finishedAt', '$uniqueForMs'] } } },
];

/**
 * Deletes those of `ids` that match `filter`, which must match only finished tasks, and returns their ids.
 * A task that retains its key is replaced by a tombstone.
 */
export async function deleteFinishedTasks(db: StoreContext, ids: string[], filter: Document): Promise<string[]> {
  const tasks = await readTasks(db, ids, { dependent: 1, follows: 1 }, db.longTimeout, filter);
  if (tasks.length === 0) return [];
  const childIds = getIds(tasks.filter(({ dependent, follows }) => dependent ?? follows));
  await addOrphanCandidates(db, childIds);

  const { result: deletedCount } = await db.skipLocked.write(getIds(tasks), async (unlockedIds, timeouts) => {
    const options = { ...timeouts, hint: '_id_' };
    const match = (hasKey: boolean): Document => ({ _id: { $in: unlockedIds }, ...filter, slot: { $exists: hasKey } });
    const result = await db.tasks.deleteMany(match(false), options);
    if (result.deletedCount < unlockedIds.length) await db.tasks.updateMany(match(true), TO_TOMBSTONE, options);
    return result.deletedCount;
  });
  const remainingIds = deletedCount === tasks.length ? undefined : await filterIds(db, getIds(tasks), db.longTimeout);
  const isDeleted = (id: string): boolean => !remainingIds?.has(id);
  await deleteEdges(db, childIds.filter(isDeleted));
  return getIds(tasks).filter(isDeleted);
}
