import type { NewTask } from './store/request.store.js';
import { isFinished, type TaskStatus } from './task.js';

/** A stored task that has the same type and key as a new one. */
export interface KeyedTask {
  status: TaskStatus;
  createdAt: Date;
  finishedAt?: Date | null;
  uniqueForMs?: number;
}

/** What an enqueue does. `owner` is the stored task that owns the key. */
export type InsertDecision<T> =
  | { action: 'create' }
  /** Nothing is created, and the caller gets the owner's id. */
  | { action: 'deduplicate'; owner: T }
  /** The owner gets the new payload and context, and this `runAt` in epoch milliseconds. */
  | { action: 'debounce'; owner: T; runAt: number }
  /** The task is created, and is blocked until the running owner finishes. */
  | { action: 'createSuccessor'; owner: T };

/** Returns when a new task is due. `now` and the result are in epoch milliseconds. */
export function getRunAt({ runAt, delayMs = 0 }: NewTask, now: number): number {
  return runAt?.getTime() ?? now + Math.ceil(delayMs);
}

/** A task owns its key while it is unfinished, and for `uniqueForMs` after it has finished in any status. */
export function ownsKey({ status, finishedAt, uniqueForMs = 0 }: KeyedTask, now: number): boolean {
  return !isFinished(status) || finishedAt!.getTime() + uniqueForMs > now;
}

/**
 * Decides what to do with a new task, given the stored tasks with its type and key, oldest first. The store must apply
 * the decision atomically with that read. The PostgreSQL function `insert_task` is the same policy in SQL.
 */
export function decideInsert<T extends KeyedTask>(task: NewTask, sameKey: T[], now: number): InsertDecision<T> {
  if (!task.debounce) {
    // A debounced task can be unfinished while an older task retains the same key. The unfinished one is then the owner.
    const owner = sameKey.find(({ status }) => !isFinished(status)) ?? sameKey.find((stored) => ownsKey(stored, now));
    return owner ? { action: 'deduplicate', owner } : { action: 'create' };
  }
  const owner = sameKey.findLast(({ status }) => !isFinished(status));
  if (!owner) return { action: 'create' };
  if (owner.status === 'PROCESSING') return { action: 'createSuccessor', owner };
  const latestRunAt = owner.createdAt.getTime() + (task.debounce.maxWaitMs ?? Infinity);
  return { action: 'debounce', owner, runAt: Math.min(getRunAt(task, now), latestRunAt) };
}
