import { type ClaimedTask, type ConditionalClaimRequest, getGroupName } from '../../../core/store/worker.store.js';
import type { StoreContext } from '../context.js';
import { ERROR_CODES, hasCode } from '../errors.js';
import { filterIds } from '../task-queries.js';
import { claimByIds, releaseClaims } from './claimed-tasks.js';

/**
 * Claims the tasks and records their starts, then increments the version, and undoes both if the version has changed.
 * `queryCandidates` reads the version first, so it counts every claim up to that version. A worker that dies or
 * freezes between the steps holds no lock. Its tasks only count against the limits although they never start.
 */
export async function claimIfVersion(
  db: StoreContext,
  request: ConditionalClaimRequest,
): Promise<ClaimedTask[] | undefined> {
  const { type, version, ids } = request;
  const typeState = await db.typeStates.findOne({ _id: type }, db.shortTimeout);
  if ((typeState?.version ?? 0) !== version || typeState?.paused) return undefined;

  const tasks = await claimByIds(db, ids, 'admitted', request);
  // If a worker with the same snapshot has claimed all tasks, incrementing the version would only make it fail too.
  if (tasks.length === 0 && (await filterIds(db, ids, db.shortTimeout, { state: 'admitted' })).size > 0)
    return undefined;
  await recordStarts(db, request, tasks, 1);
  if (await incrementVersion(db, type, version)) return tasks;
  await recordStarts(db, request, tasks, -1);
  await releaseClaims(db, tasks);
  return undefined;
}

async function incrementVersion(db: StoreContext, type: string, version: number): Promise<boolean> {
  const filter = { _id: type, version: version === 0 ? { $exists: false } : version, paused: { $ne: true } };
  const options = { ...db.shortTimeout, upsert: version === 0 };
  try {
    const result = await db.typeStates.updateOne(filter, { $set: { version: version + 1 } }, options);
    return result.matchedCount + result.upsertedCount > 0;
  } catch (error) {
    if (hasCode(error, ERROR_CODES.duplicateKey)) return false;
    throw error;
  }
}

/** Adds `tasks` to their rate-limit buckets, or subtracts them if `sign` is -1. */
async function recordStarts(
  db: StoreContext,
  { type, rate }: ConditionalClaimRequest,
  tasks: ClaimedTask[],
  sign: 1 | -1,
): Promise<void> {
  if (!rate || tasks.length === 0) return;
  const claimedAt = tasks.reduce((latest, task) => Math.max(latest, task.claimedAt), 0);
  const windowEnd = claimedAt + db.settings.clock.offsetMs + rate.windowMs;
  const expiresAt = Math.ceil(Math.ceil(windowEnd / rate.stepMs) * rate.stepMs);
  const tasksByGroup = Map.groupBy(tasks, (task) => (rate.scope === 'group' ? getGroupName(task) : ''));
  const writes = [...tasksByGroup].map(([group, { length }]) => {
    const update = { $inc: { starts: sign * length }, $setOnInsert: { type, group, expiresAt: new Date(expiresAt) } };
    return { updateOne: { filter: { _id: `${type}\n${group}\n${expiresAt}` }, update, upsert: sign > 0 } };
  });
  await db.rateBuckets.bulkWrite(writes, db.shortTimeout);
}
