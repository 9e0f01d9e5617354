import type { AnyBulkWriteOperation } from 'mongodb';
import { getIds, splitIntoBatches } from '../batches.js';
import { createId } from '../create-id.js';
import type { Database, OperationOptions } from '../database.js';
import { IS_PENDING, isStateIn, type TaskDocument, UNFINISHED_STATES } from '../documents.js';
import { ERROR_CODES, hasCode } from '../errors.js';
import { getRescheduledFields, LOCK_UPDATE, REMOVE, toLiteral } from '../expressions.js';
import { readTasksByKey, releaseKeys } from '../keys.js';
import { readTasks } from '../task-queries.js';
import { type InsertEntry, type InsertPlan, planInsert } from './insert-plan.js';

interface InsertRound {
  options: OperationOptions;
  now: number;
  /** If true, exceeding `options.maxTimeMS` is not an error, and leaves entries without a result. */
  toleratesTimeout?: boolean;
}

/**
 * Reads the tasks that have the entries' keys, then plans and writes. Reading first keeps a duplicate key from aborting
 * a transaction. Sets `result` on each entry whose write took effect, and returns the created and debounced tasks.
 */
export async function runInsertRound(
  db: Database,
  entries: InsertEntry[],
  round: InsertRound,
): Promise<TaskDocument[]> {
  const tasks = entries.map(({ task }) => task);
  const plan = planInsert(entries, await readTasksByKey(db, tasks, round.options), round.now, db.createTimestamp(0, 0));
  const failedTasks = new Set(await writePlan(db, plan, round));
  for (const [index, entry] of entries.entries()) {
    const target = plan.targets[index]!;
    if (!failedTasks.has(target)) entry.result = { id: target._id, created: target._id === entry.id };
  }
  return [...plan.created, ...plan.debounced].filter((task) => !failedTasks.has(task));
}

/** Returns the tasks whose write lost a race or timed out. In a transaction there are none, since a race aborts it. */
async function writePlan(db: Database, plan: InsertPlan, round: InsertRound): Promise<TaskDocument[]> {
  const { options, toleratesTimeout } = round;
  const changeId = plan.debounced.size > 0 ? createId() : undefined;
  const created = [...plan.created];
  try {
    if (options.session) await lockKeyOwners(db, [...plan.deduplicated], options);
    if (plan.releasedIds.length > 0) await releaseKeys(db, plan.releasedIds, options);
    let isComplete = true;
    if (changeId) {
      const writes = [...plan.debounced].map((owner) => toDebounceWrite(owner, changeId));
      isComplete = (await db.tasks.bulkWrite(writes, options)).matchedCount === writes.length;
    }
    if (created.length === 1) await db.tasks.insertOne(created[0]!, options);
    if (created.length > 1) await db.tasks.insertMany(created, { ...options, ordered: Boolean(options.session) });
    if (isComplete) return [];
  } catch (error) {
    const isToleratedTimeout = toleratesTimeout && hasCode(error, ERROR_CODES.maxTimeExpired);
    if (options.session || !(isToleratedTimeout || hasCode(error, ERROR_CODES.duplicateKey))) throw error;
    await db.waitForMajority();
  }
  const attempted = [...created, ...plan.debounced];
  const stored = await readTasks(db, getIds(attempted), { changeId: 1 }, db.shortTimeout, {});
  const changeIds = new Map(stored.map((task) => [task._id, task.changeId]));
  return attempted.filter((task) =>
    plan.created.has(task) ? !changeIds.has(task._id) : changeIds.get(task._id) !== changeId,
  );
}

/** Keeps `owners` from running on stale data before the caller commits. The calling task itself is already running. */
async function lockKeyOwners(db: Database, owners: TaskDocument[], options: OperationOptions): Promise<void> {
  const callerIds = new Set(db.settings.attemptStorage.getStore()?.claims.map(({ id }) => id));
  const ids = getIds(owners.filter(({ _id, state }) => isStateIn(UNFINISHED_STATES, state) && !callerIds.has(_id)));
  for (const batch of splitIntoBatches(ids)) await db.tasks.updateMany({ _id: { $in: batch } }, LOCK_UPDATE, options);
}

function toDebounceWrite(owner: TaskDocument, changeId: string): AnyBulkWriteOperation<TaskDocument> {
  const content = { payload: toLiteral(owner.payload), context: toLiteral(owner.context) ?? REMOVE };
  const update = [{ $set: { ...content, changeId, ...getRescheduledFields(owner.runAt) } }];
  return { updateOne: { filter: { _id: owner._id, ...IS_PENDING }, update } };
}
