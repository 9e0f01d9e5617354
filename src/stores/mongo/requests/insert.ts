import type { ClientSession } from 'mongodb';
import { describeError } from '../../../core/error-text.js';
import { InvalidInputError } from '../../../core/errors.js';
import { noop } from '../../../core/noop.js';
import type { QueueNotification } from '../../../core/notifier.js';
import type { Enqueued, NewTask } from '../../../core/store/request.store.js';
import { splitIntoBatches } from '../batches.js';
import type { StoreContext } from '../context.js';
import { createId } from '../create-id.js';
import { type OperationOptions, TRANSACTION_OPTIONS } from '../database.js';
import type { TaskDocument } from '../documents.js';
import { deleteEdges } from '../edges.js';
import { toNotification } from '../task-mapping.js';
import { runAfterCommit } from '../transaction/after-commit.js';
import { insertEdges, recheckParents } from './insert-edges.js';
import type { InsertEntry } from './insert-plan.js';
import { runInsertRound } from './insert-round.js';

/** How long a coalesced insert waits for a locked key before its tasks are left to separate inserts. */
const COALESCED_LOCK_TIMEOUT_MS = 50;

const toEntries = (tasks: NewTask[]): InsertEntry[] => tasks.map((task) => ({ task, id: createId() }));

export async function insertTasks(db: StoreContext, tasks: NewTask[], session?: ClientSession): Promise<Enqueued[]> {
  const entries = toEntries(tasks);
  await insertEdges(db, entries, session);
  const isAtomic = session !== undefined || entries.length <= 1;
  const inserting = isAtomic
    ? insertEntries(db, entries, db.getRequestOptions(session))
    : insertAtomically(db, entries);
  const { types, dueInMs } = await inserting.catch(rethrowInsertError);
  const unusedIds = entries.filter(({ task, result }) => task.after && !result!.created).map(({ id }) => id);
  // The tasks are stored even if these fail. Pruning and the sweep then do the same work later.
  await Promise.all([deleteEdges(db, unusedIds).catch(noop), recheckParents(db, entries).catch(noop)]);
  runAfterCommit(session, (elapsedMs) => {
    db.notifier.publish({ types, dueInMs: dueInMs && Math.max(0, dueInMs - elapsedMs) });
  });
  return entries.map(({ result }) => result!);
}

/** Inserts within `TaggedSessions.runAtomically`. The caller must publish `notification` after the commit. */
export async function insertInStoreTransaction(
  db: StoreContext,
  tasks: NewTask[],
  options: OperationOptions,
): Promise<{ results: Enqueued[]; notification: QueueNotification }> {
  const entries = toEntries(tasks);
  await insertEdges(db, entries, options.session);
  const notification = await insertEntries(db, entries, options);
  await recheckParents(db, entries).catch(noop);
  return { results: entries.map(({ result }) => result!), notification };
}

export async function insertCoalesced(db: StoreContext, tasks: NewTask[]): Promise<Array<Enqueued | undefined>> {
  const entries = toEntries(tasks);
  const simpleEntries = entries.filter(({ task }) => !task.after && !task.debounce);
  if (simpleEntries.length > 0) {
    const mayWaitForLock = db.supportsTransactions && simpleEntries.some(({ task }) => task.key !== undefined);
    const maxTimeMS = mayWaitForLock ? COALESCED_LOCK_TIMEOUT_MS + Math.ceil(simpleEntries.length / 5) : undefined;
    const now = await getInsertTime(db, simpleEntries);
    const round = { options: { ...db.shortTimeout, maxTimeMS }, now, toleratesTimeout: mayWaitForLock };
    db.notifier.publish(toNotification(await runInsertRound(db, simpleEntries, round), now));
  }
  return entries.map(({ result }) => result);
}

/** Matches the message, because not every server version has an error code for an oversized transaction. */
function rethrowInsertError(error: unknown): never {
  if (!/transaction is too large/i.test(describeError(error).error)) throw error;
  throw new InvalidInputError(
    'tasks',
    "exceed the transaction size that fits in this MongoDB server's cache, and none was stored. Enqueue fewer in each transaction.",
  );
}

function getInsertTime(db: StoreContext, entries: InsertEntry[]): Promise<number> {
  const hasDueTime = entries.some(({ task }) => task.runAt ?? task.delayMs ?? task.debounce);
  return hasDueTime ? db.clock.read() : db.clock.estimate();
}

/** Loops because, outside a transaction, another writer can take a key or claim its owner during a round. */
async function insertEntries(
  db: StoreContext,
  entries: InsertEntry[],
  options: OperationOptions,
): Promise<QueueNotification> {
  const now = await getInsertTime(db, entries);
  const writtenTasks: TaskDocument[][] = [];
  for (let remaining = entries; remaining.length > 0; remaining = remaining.filter(({ result }) => !result)) {
    writtenTasks.push(await runInsertRound(db, remaining, { options, now }));
  }
  return toNotification(writtenTasks.flat(), now);
}

/** Inserts all entries or none. On a standalone server, it can only delete what it stored before a failure. */
async function insertAtomically(db: StoreContext, entries: InsertEntry[]): Promise<QueueNotification> {
  if (!db.supportsTransactions) {
    return insertEntries(db, entries, db.longTimeout).catch(async (error: unknown) => {
      for (const batch of splitIntoBatches(entries.map(({ id }) => id))) {
        await db.tasks.deleteMany({ _id: { $in: batch }, claim: 0 }, db.shortTimeout).catch(noop);
      }
      throw error;
    });
  }
  return db.client.withSession((session) =>
    session.withTransaction(() => {
      for (const entry of entries) entry.result = undefined;
      return insertEntries(db, entries, { ...db.longTimeout, session });
    }, TRANSACTION_OPTIONS),
  );
}
