/** Converts task documents to the types of the store contract. Each projection lists what its converter needs. */
import type { Document } from 'mongodb';
import type { QueueNotification } from '../../core/notifier.js';
import type { TaskSummary } from '../../core/store/admin.store.js';
import type { ClaimDetails, ClaimedTask } from '../../core/store/worker.store.js';
import type { Task, TaskRef, TaskStatus } from '../../core/task.js';
import { isStateIn, PENDING_STATES, PROCESSING_STATES, type State, type TaskDocument } from './documents.js';

const DETAIL_FIELDS = ['retries', 'retryCount', 'interruptions', 'crashes', 'context', 'progress'] as const;
const CLAIM_FIELDS = ['alone', 'type', 'claim', 'priority', 'runAt', 'startedAt', 'group', 'refTable', 'refId'];

/** Leaves out the payload. */
export const CLAIM_PROJECTION: Document = Object.fromEntries(
  [...DETAIL_FIELDS, ...CLAIM_FIELDS].map((key) => [key, 1]),
);
export const TASK_PROJECTION: Document = { context: 0, attempts: 0 };
export const SUMMARY_PROJECTION: Document = { ...TASK_PROJECTION, payload: 0, result: 0, progress: 0 };
export const NOTIFICATION_PROJECTION: Document = { type: 1, state: 1, runAt: 1 };

export function getStatus(state: State): TaskStatus {
  if (isStateIn(PENDING_STATES, state)) return 'PENDING';
  return isStateIn(PROCESSING_STATES, state) ? 'PROCESSING' : (state as TaskStatus);
}

function getRef({ refTable, refId }: TaskDocument): TaskRef | undefined {
  return refId === undefined ? undefined : { table: refTable!, id: refId };
}

export function toSummary(task: TaskDocument): TaskSummary {
  return {
    id: task._id,
    type: task.type,
    status: getStatus(task.state),
    priority: task.priority,
    ref: getRef(task) ?? null,
    group: task.group || null,
    key: task.key ?? null,
    runAt: task.runAt,
    createdAt: task.createdAt,
    startedAt: task.startedAt ?? null,
    finishedAt: task.finishedAt ?? null,
    retryCount: task.retryCount ?? 0,
    errorMessage: task.errorMessage ?? null,
  };
}

export function toTask(task: TaskDocument): Task {
  const { payload, result = 'null', progress = 'null' } = task;
  return {
    ...toSummary(task),
    payload: JSON.parse(payload),
    result: JSON.parse(result),
    progress: JSON.parse(progress),
  };
}

export function toClaimedTask(task: TaskDocument): ClaimedTask {
  const details: ClaimDetails = {};
  for (const field of DETAIL_FIELDS) if (task[field] !== undefined) Object.assign(details, { [field]: task[field] });
  if (task.alone) details.isolated = true;
  if (task.group) details.group = task.group;
  if (task.refId !== undefined) details.ref = getRef(task);
  const { _id: id, claim, type, priority, payload, runAt, startedAt } = task;
  return { id, claim, type, priority, runAt: runAt.getTime(), claimedAt: startedAt!.getTime(), payload, details };
}

/** Returns the notification for tasks that have just entered their `state`. */
export function toNotification(tasks: TaskDocument[], now: number): QueueNotification {
  const types = new Set<string>();
  let dueAt = Infinity;
  for (const { type, state, runAt } of tasks) {
    if (state === 'ready') types.add(type);
    else if (state === 'scheduled') dueAt = Math.min(dueAt, runAt.getTime());
    else if (state === 'blocked') dueAt = now;
  }
  return { types: [...types], dueInMs: dueAt === Infinity ? undefined : Math.max(0, dueAt - now) };
}
