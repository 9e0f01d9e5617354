import type { Document } from 'mongodb';
import { BATCH_SIZE, getIds, MAX_MERGED_RANGES, splitIntoBatches } from '../batches.js';
import type { Database } from '../database.js';
import type { TaskDocument, TypeStateDocument } from '../documents.js';
import { compareEnqueueOrder, listTypes } from '../task-queries.js';

/** Each type has two index ranges: one for its tasks with a group, and one for those without. */
const GROUPED_VALUES = [false, true];

/** Reads the first ready tasks of `types` in claim order, from the index alone, and all paused types. */
export async function readReadyTasks(
  db: Database,
  types: string[],
  { limit, minPriority, exceptIds }: { limit: number; minPriority?: number; exceptIds: string[] },
): Promise<{ tasks: TaskDocument[]; pausedTypes: string[] }> {
  const filters = await createTypeFilters(db, types);
  const needsMerge = filters.length > 1;
  const runQuery = (filter: Document): Promise<Array<TaskDocument & TypeStateDocument>> => {
    const pipeline = [
      { $match: { state: 'ready', ...filter, ...(minPriority !== undefined && { priority: { $gte: minPriority } }) } },
      { $sort: { priority: -1, seq: 1 } },
      { $limit: limit + exceptIds.length },
      { $project: { type: 1, priority: 1, ...(needsMerge && { seq: 1 }) } },
      // Pauses are read after the tasks, so a task that was enqueued during a pause is never seen without the pause.
      // A separate round trip would give other workers more time to select the same tasks.
      { $unionWith: { coll: db.typeStates.collectionName, pipeline: [{ $match: { paused: true } }] } },
    ];
    const options = { ...db.shortTimeout, hint: 'waiting', batchSize: limit + exceptIds.length + BATCH_SIZE };
    return db.tasks.aggregate<TaskDocument & TypeStateDocument>(pipeline, options).toArray();
  };
  const documents = (await Promise.all(filters.map(runQuery))).flat();
  const excludedIds = new Set(exceptIds);
  const tasks = documents.filter(({ _id, paused }) => !paused && !excludedIds.has(_id));
  if (needsMerge) tasks.sort((a, b) => b.priority - a.priority || compareEnqueueOrder(a, b));
  return { tasks: tasks.slice(0, limit), pausedTypes: getIds(documents.filter(({ paused }) => paused)) };
}

/**
 * Returns one filter for each query, with at most `MAX_MERGED_RANGES` index ranges. Each query may read the whole
 * limit, so the filters are first split by `grouped`, where one side is often empty.
 */
async function createTypeFilters(db: Database, types: string[]): Promise<Document[]> {
  const fitsOneQuery = (): boolean => types.length * GROUPED_VALUES.length <= MAX_MERGED_RANGES;
  if (!fitsOneQuery()) {
    // This keeps a claim that finds nothing to one statement, however many types there are.
    const readyTypes = new Set(await listTypes(db, 'ready'));
    types = types.filter((type) => readyTypes.has(type));
  }
  const groupedConditions = fitsOneQuery() ? [{ $in: GROUPED_VALUES }] : GROUPED_VALUES;
  return splitIntoBatches(types, MAX_MERGED_RANGES).flatMap((batch) =>
    groupedConditions.map((grouped) => ({ type: { $in: batch }, grouped })),
  );
}
