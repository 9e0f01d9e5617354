/** Fragments of filters and update pipelines that several operations share. */
import type { Document } from 'mongodb';
import { LIMITS } from '../../core/limits.js';
import type { Settlement } from '../../core/store/worker.store.js';
import type { FinishedStatus } from '../../core/task.js';

export const NOW = '$$NOW';
export const REMOVE = '$$REMOVE';

/** An update whose only purpose is to lock the document until its transaction ends. */
export const LOCK_UPDATE: Document = { $inc: { touches: 1 } };

export const UNCLAIMED_FIELDS: Document = { worker: REMOVE, startedAt: REMOVE, alone: REMOVE };

/** In a pipeline, a string that begins with `$` is a field path, so every external value must be wrapped by this. */
export const toLiteral = (value: unknown): Document | undefined => (value === undefined ? value : { $literal: value });

export const addToNow = (ms: number): Document => ({ $add: [NOW, Math.ceil(ms)] });

/** Matches every type if `types` is undefined. */
export const matchTypes = (types: string[] | undefined): Document => (types ? { type: { $in: types } } : {});

export const getDueState = (runAt: unknown): Document => ({ $cond: [{ $lte: [runAt, NOW] }, 'ready', 'scheduled'] });

/** Returns the fields that move a PENDING task to `runAt`. A blocked task stays blocked. */
export const getRescheduledFields = (runAt: unknown): Document => ({
  runAt,
  state: { $cond: [{ $eq: ['$state', 'blocked'] }, 'blocked', getDueState(runAt)] },
});

/** Returns the fields that finish a task. They release its key unless it has `uniqueForMs`. */
export const getFinishedFields = (status: FinishedStatus): Document => ({
  state: status,
  finishedAt: NOW,
  slot: { $cond: ['$uniqueForMs', '$slot', REMOVE] },
});

/** Returns the value of `attempts` with the current attempt appended. */
export function appendAttempt(attempt: NonNullable<Settlement['attempt']>): Document {
  const entry = {
    $mergeObjects: [toLiteral(attempt), { worker: '$worker', startedAt: '$startedAt', finishedAt: NOW }],
  };
  return { $slice: [{ $concatArrays: [{ $ifNull: ['$attempts', []] }, [entry]] }, -LIMITS.attempts] };
}
