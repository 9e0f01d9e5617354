import type { Document } from 'mongodb';
import type { Timeline, TimelineRequest } from '../../core/store/admin.store.js';
import { type Activity, ACTIVITY_STEP_MS } from '../../core/store/maintenance.store.js';
import { BATCH_SIZE } from './batches.js';
import type { Database } from './database.js';
import { addToNow } from './expressions.js';

const OUTCOME_SUMS = { completed: { $sum: '$completed' }, failed: { $sum: '$failed' } };
const DURATION_TOTALS = { runMs: { $sum: '$runMs' }, waitMs: { $sum: '$waitMs' }, maxRunMs: { $max: '$maxRunMs' } };

export async function recordActivity(db: Database, activity: Activity[]): Promise<void> {
  if (activity.length === 0) return;
  const stepStart = Math.floor((await db.clock.estimate()) / ACTIVITY_STEP_MS) * ACTIVITY_STEP_MS;
  const upserts = activity.map(({ type, completed, failed, runMs, waitMs, maxRunMs }) => {
    const $setOnInsert = { at: new Date(stepStart), type };
    const update = { $inc: { completed, failed, runMs, waitMs }, $max: { maxRunMs }, $setOnInsert };
    return { updateOne: { filter: { _id: `${stepStart} ${type}` }, update, upsert: true } };
  });
  await db.activity.bulkWrite(upserts, db.shortTimeout);
}

export function sumActivity(db: Database, windowMs: number): Promise<Activity[]> {
  const pipeline = [
    { $match: { $expr: { $gte: ['$at', addToNow(-windowMs)] } } },
    { $group: { _id: '$type', ...OUTCOME_SUMS, ...DURATION_TOTALS } },
    { $set: { type: '$_id' } },
    { $unset: '_id' },
  ];
  return db.activity.aggregate<Activity>(pipeline, db.longTimeout).toArray();
}

/** Returns an expression for the start of the step that contains `time`. All times before `since` share one step. */
export function roundToStep(time: unknown, { since, stepMs }: TimelineRequest): Document {
  return { $max: [{ $toDouble: { $multiply: [{ $floor: { $divide: [time, stepMs] } }, stepMs] } }, since - stepMs] };
}

export function readEndedTimeline(db: Database, request: TimelineRequest): Promise<Timeline['ended']> {
  const attemptCount = { $add: ['$completed', '$failed'] };
  const at = { $toLong: '$at' };
  const meanLatencyMs = { $divide: [{ $add: ['$waitMs', '$runMs'] }, attemptCount] };
  const dueAt = { $subtract: [{ $add: [at, ACTIVITY_STEP_MS / 2] }, meanLatencyMs] };
  const pipeline = [
    { $match: { at: { $gte: new Date(request.since) }, type: request.type, $expr: { $gt: [attemptCount, 0] } } },
    { $group: { _id: { at: roundToStep(at, request), dueAt: roundToStep(dueAt, request) }, ...OUTCOME_SUMS } },
    { $project: { _id: 0, at: '$_id.at', dueAt: '$_id.dueAt', completed: 1, failed: 1 } },
  ];
  const options = { ...db.longTimeout, batchSize: BATCH_SIZE };
  return db.activity.aggregate<Timeline['ended'][number]>(pipeline, options).toArray();
}
