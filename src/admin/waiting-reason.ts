import type { TaskInspection } from '../core/store/admin.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { HandlerSummary } from '../core/store/worker.store.js';
import { isFinished } from '../core/task.js';
import { getRemainingLimit } from '../execution/claim/limit-policy.js';
import { getLiveWorkers } from '../stats/workers.js';
import type { Waiting } from './admin.types.js';

/** Returns the first reason why a PENDING task cannot start. It checks the task, then its type, then its limits. */
export async function getWaitingReason(store: TaskStore, inspection: TaskInspection): Promise<Waiting> {
  const taskReason = getBlockedReason(inspection) ?? getNotDueReason(inspection);
  if (taskReason) return taskReason;

  const { type } = inspection.task;
  if ((await store.admin.listPausedTypes()).includes(type)) {
    return { reason: 'paused', message: `The type "${type}" is paused.` };
  }
  const handler = (await getLiveWorkers(store)).handlers.get(type)?.[0];
  if (!handler) return { reason: 'no-worker', message: `No live worker has a handler for "${type}".` };
  const limitReason = await getLimitReason(store, inspection, handler);
  return limitReason ?? { reason: 'queued', message: 'The task is due and waits for a worker to claim it.' };
}

function getBlockedReason(inspection: TaskInspection): Waiting | undefined {
  const { blocked, predecessorId, dependencies, dependencyCount } = inspection;
  if (!blocked) return undefined;
  if (predecessorId) {
    return { reason: 'debounce', message: 'A task with the same debounce key is running.', taskId: predecessorId };
  }
  const unfinished = dependencies.find(({ status }) => !isFinished(status));
  // If every dependency has finished, the task is only blocked until a worker next resolves dependencies.
  if (!unfinished && dependencyCount === dependencies.length) return undefined;
  return { reason: 'dependency', message: 'A dependency has not finished.', taskId: unfinished?.id };
}

function getNotDueReason({ task: { runAt: until }, attempts, now }: TaskInspection): Waiting | undefined {
  if (until <= now) return undefined;
  switch (attempts.at(-1)?.outcome) {
    case 'failed':
      return { reason: 'backoff', message: 'The last attempt failed, and the retry is not due yet.', until };
    case 'interrupted':
    case 'crashed':
      return { reason: 'backoff', message: 'The last attempt was interrupted, and the next is not due yet.', until };
    case 'snoozed':
      return { reason: 'scheduled', message: 'The handler snoozed the task.', until };
    default:
      return { reason: 'scheduled', message: 'The task is not due yet.', until };
  }
}

async function getLimitReason(
  store: TaskStore,
  { task, now }: TaskInspection,
  { ordered, globalConcurrency, rateLimit }: HandlerSummary,
): Promise<Waiting | undefined> {
  const getUsage = (scope: 'type' | 'group') =>
    store.admin.getLimitUsage(task.type, scope === 'group' ? (task.group ?? '') : undefined);

  if (ordered) {
    const usage = await getUsage('group');
    const message = 'An earlier task in the same ordered group has not finished.';
    if (usage.first !== undefined && usage.first !== task.id)
      return { reason: 'ordered', message, taskId: usage.first };
    if (getRemainingLimit({ ordered }, 'group', usage) <= 0) return { reason: 'ordered', message };
  }
  if (globalConcurrency) {
    const { max, scope } = globalConcurrency;
    if (getRemainingLimit({ globalConcurrency }, scope, await getUsage(scope)) <= 0) {
      return { reason: 'concurrency', message: `The task's ${scope} is at its globalConcurrency of ${max}.` };
    }
  }
  if (rateLimit) {
    const { max, perMs, scope } = rateLimit;
    const usage = await getUsage(scope);
    if (getRemainingLimit({ rateLimit }, scope, usage) <= 0) {
      const message = `The task's ${scope} is at its rateLimit of ${max} in ${perMs / 1000} s.`;
      return { reason: 'rate-limit', message, until: new Date(+now + (usage.freesInMs ?? 0)) };
    }
  }
  return undefined;
}
