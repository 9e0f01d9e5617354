import type { LimitUsage } from '../../../core/store/worker.store.js';
import { READ_BATCH_SIZE } from '../batches.js';
import type { Database } from '../database.js';
import { addToNow } from '../expressions.js';

type RateUsage = Omit<LimitUsage, 'running'>;

/** Counts the tasks of `type` that `claimIfVersion` claimed and that are not settled, by group. */
export async function countRunning(db: Database, type: string): Promise<Map<string, number>> {
  const pipeline = [
    { $match: { state: 'admitted', type } },
    { $group: { _id: { $ifNull: ['$group', ''] }, count: { $sum: 1 } } },
  ];
  const options = { ...db.shortTimeout, hint: 'admitted', batchSize: READ_BATCH_SIZE };
  const rows = await db.tasks.aggregate<{ _id: string; count: number }>(pipeline, options).toArray();
  return new Map(rows.map(({ _id, count }) => [_id, count]));
}

/** Counts the unexpired starts of each of `groups`. A limit on the whole type records its starts in the group `''`. */
export async function countStarts(db: Database, type: string, groups: string[]): Promise<Map<string, RateUsage>> {
  const now = addToNow(db.settings.clock.offsetMs);
  const freesInMs = { $min: { $subtract: ['$expiresAt', now] } };
  const pipeline = [
    { $match: { type, group: { $in: groups }, starts: { $gt: 0 }, $expr: { $gt: ['$expiresAt', now] } } },
    { $group: { _id: '$group', started: { $sum: '$starts' }, freesInMs } },
  ];
  const options = { ...db.shortTimeout, hint: 'scope', batchSize: groups.length + 1 };
  const rows = await db.rateBuckets.aggregate<RateUsage & { _id: string }>(pipeline, options).toArray();
  return new Map(rows.map(({ _id, ...usage }) => [_id, usage]));
}

/** Combines the results of `countRunning` and `countStarts` for `group`, or for the whole type if it is undefined. */
export function toLimitUsage(
  running: Map<string, number>,
  starts?: Map<string, RateUsage>,
  group?: string,
): LimitUsage {
  const runningCount =
    group === undefined ? running.values().reduce((sum, count) => sum + count, 0) : running.get(group);
  return { running: runningCount ?? 0, started: 0, ...starts?.get(group ?? '') };
}
