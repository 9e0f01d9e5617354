import { WAIT_TIMEOUT_MS } from './expectations.ts';
import type { QueueApp } from './queue-app.ts';

type TaskReferences = Array<{ id: string }>;

export const range = (length: number) => Array.from({ length }, (_, index) => index);

export const getIds = (tasks: TaskReferences) => tasks.map(({ id }) => id);

/** Resolves with the tasks once all of them have finished, in any status. */
export function waitForTasks({ tasks }: QueueApp, enqueued: TaskReferences) {
  return Promise.all(enqueued.map(({ id }) => tasks.waitFor(id, { timeout: WAIT_TIMEOUT_MS })));
}

export function getStatuses({ tasks }: QueueApp, enqueued: TaskReferences) {
  return Promise.all(enqueued.map(async ({ id }) => (await tasks.get(id))?.status));
}
