import type { Document } from 'mongodb';
import type { MaintenanceStatus, PromoteRequest } from '../../../core/store/maintenance.store.js';
import { BATCH_SIZE, getDistinct, getIds, limitTo } from '../batches.js';
import type { StoreContext } from '../context.js';
import { addToNow, matchTypes, NOW } from '../expressions.js';
import { matchDueSchedules } from '../schedule.store.js';
import { IS_LEASE_EXPIRED } from '../workers.js';

type ProbeName = 'now' | `${'due' | 'next'}${'Task' | 'Schedule'}` | 'limitedTask' | 'blockedTask' | 'expiredWorker';

export async function promoteDueTasks(db: StoreContext, request: PromoteRequest): Promise<MaintenanceStatus> {
  const { offsetMs, offsetTypes } = db.settings.clock;
  const sentAt = performance.now();
  const matches = await runProbes(db, request);
  const serverTime = matches.get('now')!.getTime();
  db.clock.recordReading(serverTime, sentAt);
  const now = serverTime + Math.ceil(offsetMs);
  const getDueTime = (name: ProbeName): number => matches.get(name)?.getTime() ?? Infinity;
  const nextDueAt = Math.min(getDueTime('nextTask'), getDueTime('nextSchedule'));
  const hasDueTasks = matches.has('dueTask');
  const hasMore = hasDueTasks && (await promoteBatch(db, new Date(now), offsetTypes));
  const elapsedMs = hasDueTasks ? (await db.clock.estimate()) - serverTime : 0;
  return {
    hasMore,
    nextDueInMs: nextDueAt === Infinity ? undefined : Math.max(0, nextDueAt - now - elapsedMs),
    hasLimitedTasks: matches.has('limitedTask') || hasDueTasks,
    hasDueSchedules: matches.has('dueSchedule'),
    hasBlockedTasks: matches.has('blockedTask'),
    hasExpiredWorkers: matches.has('expiredWorker'),
  };
}

/** Reads at most one document for each probe, in one statement. Maps each probe that matched to its `sortField`. */
async function runProbes(db: StoreContext, request: PromoteRequest): Promise<Map<ProbeName, Date>> {
  const { declaredNames, limitedTypes } = request;
  const now = addToNow(db.settings.clock.offsetMs);
  const typeFilter = matchTypes(db.settings.clock.offsetTypes);
  const createProbe = (name: ProbeName, from: { collectionName: string }, $match: Document, sortField?: string) => {
    const sortStages = sortField ? [{ $sort: { [sortField]: 1 } }] : [];
    const $project = { _id: 0, name, at: sortField && `$${sortField}` };
    const pipeline = [{ $match }, ...sortStages, { $limit: 1 }, { $project }];
    return { $unionWith: { coll: from.collectionName, pipeline } };
  };
  const pipeline = [
    { $limit: 1 },
    { $project: { _id: 0, name: 'now', at: NOW } },
    createProbe('dueTask', db.tasks, { state: 'scheduled', ...typeFilter, $expr: { $lte: ['$runAt', now] } }, 'runAt'),
    createProbe('nextTask', db.tasks, { state: 'scheduled', ...typeFilter, $expr: { $gt: ['$runAt', now] } }, 'runAt'),
    createProbe('dueSchedule', db.schedules, matchDueSchedules(db, declaredNames, now), 'nextAt'),
    createProbe(
      'nextSchedule',
      db.schedules,
      { paused: false, ...typeFilter, $expr: { $gt: ['$nextAt', now] } },
      'nextAt',
    ),
    ...(limitedTypes?.length
      ? [createProbe('limitedTask', db.tasks, { state: 'ready', ...matchTypes(limitedTypes) })]
      : []),
    createProbe('blockedTask', db.tasks, { state: 'blocked' }),
    createProbe('expiredWorker', db.workers, IS_LEASE_EXPIRED),
  ];
  const rows = await db.singleton.aggregate<{ name: ProbeName; at: Date }>(pipeline, db.shortTimeout).toArray();
  return new Map(rows.map(({ name, at }) => [name, at]));
}

/** Returns true if more tasks may be due. */
async function promoteBatch(db: StoreContext, now: Date, types: string[] | undefined): Promise<boolean> {
  const dueFilter = { state: 'scheduled', runAt: { $lte: now } } as const;
  const lockedIds = await db.skipLocked.refreshLockedIds();
  const options = { ...db.shortTimeout, projection: { type: 1 }, hint: 'scheduled', ...limitTo(BATCH_SIZE) };
  const tasks = await db.tasks
    .find({ ...dueFilter, ...matchTypes(types), _id: { $nin: lockedIds } }, options)
    .toArray();
  if (tasks.length === 0) return false;
  await db.updateUnlockedTasks(getIds(tasks), dueFilter, { $set: { state: 'ready' } });
  db.notifier.publish({ types: getDistinct(tasks.map(({ type }) => type)) });
  return tasks.length === BATCH_SIZE;
}
