import { retryTasks } from './retry-tasks.js';
import { cancelTasks } from '../request/cancellation.js';
import { InvalidInputError, TaskQueueError, createTaskNotFoundError } from '../core/errors.js';
import type { EventBus } from '../core/events.js';
import type { Changes, Rejection } from '../core/store/admin.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { TaskStatus } from '../core/task.js';
import type { BulkResult } from './admin.types.js';
import type { ParsedFilter } from './task-filter.js';
import { scanMatchingIds } from './task-pagination.js';

export type TaskAction = 'retry' | 'cancel' | 'run' | 'delete';

/** Small enough that a batch holds its locks only for milliseconds. */
const ACTION_BATCH_SIZE = 500;
const MAX_REPORTED_REJECTIONS = 20;

interface ActionDefinition {
  /** The statuses that the action applies to, in lifecycle order, so that a scan finds a task that changes status. */
  statuses: TaskStatus[];
  /** The verb for error messages, such as "retried". */
  pastParticiple: string;
  apply(store: TaskStore, ids: string[], events: EventBus): Promise<Changes>;
}

const ACTIONS: Record<TaskAction, ActionDefinition> = {
  // A COMPLETED task cannot be retried, because its business transaction must commit at most once.
  retry: {
    statuses: ['ERROR', 'CANCELLED'],
    pastParticiple: 'retried',
    apply: (store, ids, events) => retryTasks(store, events, ids),
  },
  cancel: {
    statuses: ['PENDING', 'PROCESSING'],
    pastParticiple: 'cancelled',
    apply: async (store, ids, events) => ({ changed: await cancelTasks(store, events, { ids }), rejected: [] }),
  },
  run: {
    statuses: ['PENDING'],
    pastParticiple: 'run now',
    apply: async (store, ids) => ({ changed: await store.admin.runNow(ids), rejected: [] }),
  },
  delete: {
    statuses: ['COMPLETED', 'ERROR', 'CANCELLED'],
    pastParticiple: 'deleted',
    apply: (store, ids) => store.admin.remove(ids),
  },
};

function formatRejection({ id, reason, other }: Rejection): string {
  switch (reason) {
    case 'key':
      return `Task ${id} cannot be retried while task ${other} holds its key.`;
    case 'dependency':
      return `Task ${id} depends on task ${other}, which did not complete. Retry task ${other} first.`;
    case 'awaited':
      return `Task ${id} cannot be deleted while task ${other}, which depends on it, is unfinished.`;
  }
}

const formatExpectedStatuses = ({ statuses, pastParticiple }: ActionDefinition): string =>
  `Only a task that is ${statuses.join(' or ')} can be ${pastParticiple}.`;

/** Applies `action` to one task, or throws the reason why it cannot. Returns false if the task was already due. */
export async function applyToTask(
  store: TaskStore,
  events: EventBus,
  action: TaskAction,
  id: string,
): Promise<boolean> {
  const definition = ACTIONS[action];
  const { changed, rejected } = await definition.apply(store, [id], events);
  if (changed.length > 0) return true;
  if (rejected[0]) throw new TaskQueueError('WRONG_STATE', formatRejection(rejected[0]));

  const [task] = await store.admin.getSummaries([id]);
  if (!task) throw createTaskNotFoundError(id);
  if (action === 'run' && task.status === 'PENDING') return false;
  const problem = definition.statuses.includes(task.status)
    ? 'was modified concurrently. Reload it and try again.'
    : `is ${task.status}. ${formatExpectedStatuses(definition)}`;
  throw new TaskQueueError('WRONG_STATE', `Task ${id} ${problem}`);
}

function getTargetStatuses(action: TaskAction, { status, ids }: ParsedFilter): TaskStatus[] {
  const definition = ACTIONS[action];
  // A cancellation is deliberate, so a bulk retry includes CANCELLED tasks only if the filter selects them.
  if (action === 'retry' && !status && !ids) return ['ERROR'];
  const statuses = definition.statuses.filter((candidate) => status?.includes(candidate) ?? true);
  if (statuses.length === 0)
    throw new InvalidInputError('status', `is ${status?.join(', ')}. ${formatExpectedStatuses(definition)}`);
  return statuses;
}

/** Applies `action` to all matches in batches. Calls `onProgress` with the cumulative count after each batch. */
export async function applyToMatches(
  store: TaskStore,
  events: EventBus,
  action: TaskAction,
  filter: ParsedFilter,
  onProgress: (count: number) => void,
): Promise<BulkResult> {
  let count = 0;
  const rejectionsByOtherId = new Map<string, Rejection[]>();

  for await (const ids of scanMatchingIds(store.admin, filter, getTargetStatuses(action, filter), ACTION_BATCH_SIZE)) {
    while (ids.length > 0) {
      const { changed, rejected } = await ACTIONS[action].apply(store, ids.splice(0, ACTION_BATCH_SIZE), events);
      onProgress((count += changed.length));
      for (const rejection of rejected) rejectionsByOtherId.getOrInsert(rejection.other, []).push(rejection);
      // A dependent finishes after its failed parent, so the newest-first scan reaches it first and it is rejected.
      // It is tried again once the parent has been retried.
      for (const parentId of changed.filter((id) => rejectionsByOtherId.has(id))) {
        const remaining: Rejection[] = [];
        for (const rejection of rejectionsByOtherId.get(parentId)!) {
          if (rejection.reason === 'dependency') ids.push(rejection.id);
          else remaining.push(rejection);
        }
        rejectionsByOtherId.set(parentId, remaining);
      }
    }
  }
  const rejections = [...rejectionsByOtherId.values()].flat();
  const refusals = rejections
    .slice(0, MAX_REPORTED_REJECTIONS)
    .map((rejection) => ({ ...rejection, message: formatRejection(rejection) }));
  return { count, skipped: rejections.length, refusals };
}
