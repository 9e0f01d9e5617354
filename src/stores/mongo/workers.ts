/** Operations on worker records and their leases. */
import type { Document } from 'mongodb';
import type { WorkerRecord } from '../../core/store/maintenance.store.js';
import type { ClaimedTask, HandlerSummary, WorkerRegistration } from '../../core/store/worker.store.js';
import { BATCH_SIZE, getIds, limitTo } from './batches.js';
import type { StoreContext } from './context.js';
import { IS_PROCESSING, type WorkerDocument } from './documents.js';
import { NOW, toLiteral } from './expressions.js';
import { CLAIM_PROJECTION, toClaimedTask } from './task-mapping.js';

export const IS_LEASE_EXPIRED = { $expr: { $lt: [{ $add: ['$seenAt', '$leaseMs'] }, NOW] } };

export async function registerWorker(db: StoreContext, registration: WorkerRegistration): Promise<void> {
  const { id, leaseMs, concurrency, handlers } = registration;
  const $set: Document = { leaseMs, concurrency, handlers: toLiteral(JSON.stringify(handlers)), seenAt: NOW };
  const initialValues = { startedAt: NOW, running: 0, retired: false };
  for (const [field, value] of Object.entries(initialValues)) $set[field] = { $ifNull: [`$${field}`, value] };
  await db.workers.updateOne({ _id: id }, [{ $set }], { ...db.shortTimeout, upsert: true });
}

export async function renewLease(db: StoreContext, worker: string, runningCount: number): Promise<boolean> {
  const update = { $set: { running: runningCount }, $currentDate: { seenAt: true } } as const;
  return (await db.workers.updateOne({ _id: worker, retired: false }, update, db.shortTimeout)).matchedCount > 0;
}

export async function listWorkers(db: StoreContext): Promise<WorkerRecord[]> {
  const pipeline = [{ $set: { silentMs: { $subtract: [NOW, '$seenAt'] } } }, { $sort: { startedAt: 1, _id: 1 } }];
  const cursor = db.workers.aggregate<WorkerDocument & Pick<WorkerRecord, 'silentMs'>>(pipeline, db.shortTimeout);
  return (await cursor.toArray()).map(({ _id: id, leaseMs, concurrency, startedAt, silentMs, running, ...worker }) => {
    const handlers = JSON.parse(worker.handlers) as HandlerSummary[];
    return { id, leaseMs, concurrency, handlers, startedAt, silentMs, running };
  });
}

export async function expireWorker(db: StoreContext, worker: string): Promise<ClaimedTask[]> {
  const filter = { _id: worker, $or: [{ retired: true }, IS_LEASE_EXPIRED] };
  const { matchedCount } = await db.workers.updateOne(filter, { $set: { retired: true } }, db.shortTimeout);
  if (matchedCount === 0) return [];
  await db.sessions.terminateByWorker(worker);
  const options = { ...db.shortTimeout, projection: CLAIM_PROJECTION, hint: 'running', ...limitTo(BATCH_SIZE) };
  const tasks = await db.tasks.find({ worker, ...IS_PROCESSING }, options).toArray();
  if (tasks.length === 0) await db.workers.deleteOne({ _id: worker }, db.shortTimeout);
  return tasks.map(toClaimedTask);
}

export async function deregisterWorker(db: StoreContext, worker: string): Promise<void> {
  const options = { ...db.shortTimeout, projection: { _id: 1 }, hint: 'running' };
  const task = await db.tasks.findOne({ worker, ...IS_PROCESSING }, options);
  if (!task) await db.workers.deleteOne({ _id: worker }, db.shortTimeout);
}

/**
 * A claim that is in flight when its worker's record is deleted can still be applied. A live worker then releases the
 * tasks itself. For a dead worker, this inserts a record with a revoked lease, so that the tasks are rescued.
 */
export async function restoreMissingWorkerRecords(db: StoreContext): Promise<void> {
  const pipeline = [{ $match: IS_PROCESSING }, { $sort: { worker: 1 } }, { $group: { _id: '$worker' } }];
  const owners = await db.tasks.aggregate<{ _id: string }>(pipeline, { ...db.shortTimeout, hint: 'running' }).toArray();
  if (owners.length === 0) return;
  const records = await db.workers.find({}, { ...db.shortTimeout, projection: { _id: 1 } }).toArray();
  const expiredLease = { startedAt: new Date(0), seenAt: new Date(0), leaseMs: 0, retired: true };
  const $setOnInsert = { ...expiredLease, concurrency: 0, running: 0, handlers: '[]' };
  for (const _id of new Set(getIds(owners)).difference(new Set(getIds(records)))) {
    await db.workers.updateOne({ _id }, { $setOnInsert }, { ...db.shortTimeout, upsert: true });
  }
}
