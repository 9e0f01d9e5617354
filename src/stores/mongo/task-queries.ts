import type { Document } from 'mongodb';
import type { TaskStatus } from '../../core/task.js';
import { getDistinct, getIds, READ_BATCH_SIZE, readInBatches } from './batches.js';
import type { Database, OperationOptions } from './database.js';
import { IS_UNFINISHED, isStateIn, PENDING_STATES, type State, type TaskDocument } from './documents.js';
import { getStatus } from './task-mapping.js';

export const compareEnqueueOrder = (a: TaskDocument, b: TaskDocument): number => a.seq.compare(b.seq);

/** Reads those of `ids` that match `filter`, in any order. The default filter leaves out tombstones. */
export function readTasks(
  db: Database,
  ids: readonly string[],
  projection: Document,
  options: OperationOptions,
  filter: Document = { state: { $ne: 'held' } },
): Promise<TaskDocument[]> {
  return readInBatches(ids, (batch) =>
    db.tasks
      .find({ _id: { $in: batch }, ...filter }, { ...options, projection, hint: '_id_', batchSize: batch.length + 1 })
      .toArray(),
  );
}

/** Like `readTasks`, but returns only the ids. */
export async function filterIds(
  db: Database,
  ids: string[],
  options: OperationOptions,
  filter?: Document,
): Promise<Set<string>> {
  return new Set(getIds(await readTasks(db, ids, { _id: 1 }, options, filter)));
}

export function filterUnfinishedIds(db: Database, ids: string[], options = db.shortTimeout): Promise<Set<string>> {
  return filterIds(db, getDistinct(ids), options, IS_UNFINISHED);
}

/** Returns the status of each of `ids` that exists. */
export async function readStatuses(
  db: Database,
  ids: string[],
  options: OperationOptions,
): Promise<Map<string, TaskStatus>> {
  const tasks = await readTasks(db, getDistinct(ids), { state: 1 }, options);
  return new Map(tasks.map(({ _id, state }) => [_id, getStatus(state)]));
}

/** Lists the types that have a task in `state`, in the server's sort order, with one index seek for each type. */
export async function listTypes(db: Database, state: State): Promise<string[]> {
  const hint = isStateIn(PENDING_STATES, state) ? 'waiting' : 'finished';
  const pipeline = [{ $match: { state } }, { $sort: { type: 1 } }, { $group: { _id: '$type' } }, { $sort: { _id: 1 } }];
  const options = { ...db.shortTimeout, hint, batchSize: READ_BATCH_SIZE };
  return getIds(await db.tasks.aggregate<{ _id: string }>(pipeline, options).toArray());
}
