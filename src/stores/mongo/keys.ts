import type { KeyedTask } from '../../core/key-policy.js';
import { getDistinct, readInBatches, splitIntoBatches } from './batches.js';
import type { Database, OperationOptions } from './database.js';
import { FINISHED_STATES, type TaskDocument } from './documents.js';
import { getStatus } from './task-mapping.js';

type TypeAndKey = Pick<TaskDocument, 'type' | 'key'>;

const KEY_PROJECTION = { type: 1, key: 1, slot: 1, state: 1, createdAt: 1, finishedAt: 1, uniqueForMs: 1 };

/** Keys are scoped by type. */
export const getScopedKey = ({ type, key }: TypeAndKey): string => `${type}\n${key}`;

/** Adapts a document to the key policy, which treats a tombstone like any finished task. */
export function toKeyedTask(document: TaskDocument): KeyedTask & { document: TaskDocument } {
  const { state, createdAt, finishedAt, uniqueForMs } = document;
  return { status: state === 'held' ? 'COMPLETED' : getStatus(state), createdAt, finishedAt, uniqueForMs, document };
}

/**
 * Reads the documents that the unique index has for the keys of `tasks`, by `getScopedKey` and in `slot` order.
 * They include finished tasks whose `uniqueForMs` has expired, until `releaseKeys` removes those from the index.
 */
export async function readTasksByKey(
  db: Database,
  tasks: TypeAndKey[],
  options: OperationOptions,
): Promise<Map<string, TaskDocument[]>> {
  const keyedTasks = tasks.filter(({ key }) => key !== undefined);
  if (keyedTasks.length === 0) return new Map();
  const type = { $in: getDistinct(keyedTasks.map((task) => task.type)) };
  // An enqueue must not return the id of a key owner that a failover could still roll back.
  const readOptions = options.session ? options : ({ ...db.shortTimeout, readConcern: { level: 'majority' } } as const);
  const findOptions = { ...readOptions, projection: KEY_PROJECTION, hint: 'key' };
  const documents = await readInBatches(getDistinct(keyedTasks.map(({ key }) => key!)), (keys) => {
    const filter = { key: { $in: keys }, type, slot: { $exists: true } };
    return db.tasks.find(filter, { ...findOptions, batchSize: 2 * keys.length + 1 }).toArray();
  });
  documents.sort((a, b) => a.slot! - b.slot!);
  return Map.groupBy(documents, getScopedKey);
}

/** Removes those of `ids` that are finished from the unique index. */
export async function releaseKeys(db: Database, ids: string[], options: OperationOptions): Promise<void> {
  for (const batch of splitIntoBatches(ids)) {
    const filter = { _id: { $in: batch }, state: { $in: [...FINISHED_STATES, 'held' as const] } };
    await db.tasks.updateMany(filter, { $unset: { slot: true } }, { ...options, hint: '_id_' });
  }
}
