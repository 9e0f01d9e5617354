import { decideDependency } from '../core/dependency-policy.js';
import type { EventBus } from '../core/events.js';
import { noop } from '../core/noop.js';
import type { Changes, Rejection, RetryCandidate } from '../core/store/admin.store.js';
import { SCHEDULE_KEY_PREFIX } from '../core/store/schedule.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import { cascadeToDependents } from '../request/cancellation.js';

/** The read and the write are repeated for a task whose key another task acquired between them. */
const MAX_ROUNDS = 5;

/** Makes those of `ids` that are ERROR or CANCELLED pending again, unless a key or a dependency forbids it. */
export async function retryTasks(store: TaskStore, events: EventBus, ids: string[]): Promise<Changes> {
  const changes: Changes = { changed: [], rejected: [] };
  let hasBlockedTasks = false;
  for (let round = 0; round < MAX_ROUNDS && ids.length > 0; round++) {
    const { accepted, rejected } = planRetry(await store.admin.listRetryCandidates(ids));
    changes.rejected.push(...rejected);
    if (accepted.length === 0) break;
    // The `runAt` of a schedule's task is its occurrence, which the handler may depend on.
    const tasks = accepted.map(({ id, key }) => ({ id, keepRunAt: key?.startsWith(SCHEDULE_KEY_PREFIX) ?? false }));
    const requeuedIds = new Set(await store.admin.requeue(tasks));
    changes.changed.push(...requeuedIds);
    hasBlockedTasks ||= accepted.some(({ hasDependencies }) => hasDependencies);
    ids = accepted.map(({ id }) => id).filter((id) => !requeuedIds.has(id));
  }
  // If this fails, the next tick releases the tasks.
  if (hasBlockedTasks) await cascadeToDependents(store, events, []).catch(noop);
  return changes;
}

/** `candidates` is newest first, so of two tasks with one key the newer gets it. */
function planRetry(candidates: RetryCandidate[]): { accepted: RetryCandidate[]; rejected: Rejection[] } {
  const accepted: RetryCandidate[] = [];
  const rejected: Rejection[] = [];
  const ownerIdByKey = new Map<string, string>();
  for (const candidate of candidates) {
    const { id, type, key, failedParent, runOnDependencyFailure, keyOwnerId } = candidate;
    if (failedParent && decideDependency(failedParent.status, runOnDependencyFailure) === 'failed') {
      rejected.push({ id, reason: 'dependency', other: failedParent.id });
      continue;
    }
    const ownerId = key === null ? id : (keyOwnerId ?? ownerIdByKey.getOrInsert(`${type}\n${key}`, id));
    if (ownerId === id) accepted.push(candidate);
    else rejected.push({ id, reason: 'key', other: ownerId });
  }
  return { accepted, rejected };
}
