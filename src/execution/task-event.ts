import type { TaskEvent } from '../core/events.js';
import { getAttemptNumber } from '../core/retry-policy.js';
import type { ClaimedTask } from '../core/store/worker.store.js';

/** Returns the fields that every event about an attempt has. */
export function createTaskEvent(task: ClaimedTask): TaskEvent {
  return { id: task.id, type: task.type, attempt: getAttemptNumber(task) };
}
