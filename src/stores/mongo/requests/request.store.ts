import type { ClientSession } from 'mongodb';
import type { RequestStore } from '../../../core/store/request.store.js';
import type { Task, TaskStatus } from '../../../core/task.js';
import { getDistinct, READ_BATCH_SIZE } from '../batches.js';
import type { ClientSource } from '../client-source.js';
import type { StoreContext } from '../context.js';
import { IS_PENDING } from '../documents.js';
import { getParentIds, IS_DEPENDENCY } from '../edges.js';
import { getRescheduledFields } from '../expressions.js';
import { NOTIFICATION_PROJECTION, TASK_PROJECTION, toNotification, toTask } from '../task-mapping.js';
import { compareEnqueueOrder, filterUnfinishedIds, readStatuses, readTasks } from '../task-queries.js';
import { runAfterCommit } from '../transaction/after-commit.js';
import { cancelTasks } from './cancel.js';
import { insertCoalesced, insertTasks } from './insert.js';
import { resolveTransaction } from './resolve-transaction.js';

type FindSelector = Parameters<RequestStore['find']>[0];

export function createRequestStore(db: StoreContext, source: ClientSource): RequestStore {
  return {
    resolveTransaction: (explicit, ambient) => resolveTransaction(db, source, explicit, ambient),
    afterCommit: (session: ClientSession, callback) => runAfterCommit(session, callback),
    insert: (tasks, session?: ClientSession) => insertTasks(db, tasks, session),
    insertCoalesced: (tasks) => insertCoalesced(db, tasks),
    find: (selector, session?: ClientSession) => findTasks(db, selector, session),
    filterUnfinishedIds: async (ids) => [...(await filterUnfinishedIds(db, ids))],
    listDependencies: (id) => listDependencies(db, id),
    cancel: (selector, exceptIds, session?: ClientSession) => cancelTasks(db, selector, exceptIds, session),
    reschedule: (id, runAt, session?: ClientSession) => rescheduleTask(db, id, runAt, session),
  };
}

async function findTasks(db: StoreContext, selector: FindSelector, session?: ClientSession): Promise<Task[]> {
  const options = db.getRequestOptions(session);
  const refOptions = { ...options, projection: TASK_PROJECTION, hint: 'ref' };
  const tasks = await ('ids' in selector
    ? readTasks(db, getDistinct(selector.ids), TASK_PROJECTION, options)
    : db.tasks.find({ refId: selector.ref.id, refTable: selector.ref.table }, refOptions).toArray());
  return tasks.sort(compareEnqueueOrder).map(toTask);
}

async function listDependencies(db: StoreContext, id: string): Promise<Task[]> {
  const options = { ...db.longTimeout, projection: { _id: 0, parent: 1 }, hint: 'child', batchSize: READ_BATCH_SIZE };
  const edges = await db.edges.find({ child: id, ...IS_DEPENDENCY }, options).toArray();
  return findTasks(db, { ids: getParentIds(edges) });
}

async function rescheduleTask(
  db: StoreContext,
  id: string,
  runAt: Date,
  session?: ClientSession,
): Promise<TaskStatus | undefined> {
  const options = db.getRequestOptions(session);
  const update = [{ $set: getRescheduledFields(runAt) }];
  const updateOptions = { ...options, projection: NOTIFICATION_PROJECTION, returnDocument: 'after' } as const;
  // The loop repeats if the task becomes PENDING between the update and the read.
  for (;;) {
    const task = await db.tasks.findOneAndUpdate({ _id: id, ...IS_PENDING }, update, updateOptions);
    if (task) {
      const now = await db.clock.estimate();
      runAfterCommit(session, (elapsedMs) => db.notifier.publish(toNotification([task], now + elapsedMs)));
      return 'PENDING';
    }
    const status = (await readStatuses(db, [id], options)).get(id);
    if (status !== 'PENDING') return status;
  }
}
