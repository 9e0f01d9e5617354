import { BackgroundLoop } from '../core/background-loop.js';
import { DeadlineTimer } from '../core/deadline-timer.js';
import type { DetachedRunner } from '../core/detached.js';
import { createTaskNotFoundError, TaskQueueError } from '../core/errors.js';
import type { EventBus } from '../core/events.js';
import { noop } from '../core/noop.js';
import type { RequestStore } from '../core/store/request.store.js';
import { isFinished, type Task } from '../core/task.js';

const MIN_POLL_INTERVAL_MS = 10;
const MAX_POLL_INTERVAL_MS = 250;

/** Serves all `waitFor` calls of a process with one poll. A task that finishes in this process triggers a poll. */
export class TaskWaiter {
  private readonly callsById = new Map<string, Set<PromiseWithResolvers<Task>>>();
  /** Store errors are not reported. The poll is retried until each call's own timeout. */
  private readonly loop = new BackgroundLoop(() => this.runDetached(() => this.pollTasks()), {
    recordSuccess: noop,
    recordFailure: noop,
  });
  private readonly pollTimer = new DeadlineTimer(() => this.loop.requestRun());
  private pollIntervalMs = MIN_POLL_INTERVAL_MS;

  constructor(
    private readonly store: RequestStore,
    events: EventBus,
    /** The poll outlives the first caller, whose trace it would otherwise join. */
    private readonly runDetached: DetachedRunner,
  ) {
    for (const name of ['completed', 'failed', 'cancelled'] as const) {
      events.on(name, ({ id }) => this.callsById.has(id) && this.loop.requestRun());
    }
  }

  async wait(id: string, timeoutMs: number, signal: AbortSignal | undefined): Promise<Task> {
    signal?.throwIfAborted();
    const call = Promise.withResolvers<Task>();
    const calls = this.callsById.getOrInsertComputed(id, () => new Set()).add(call);
    const onAbort = (): void => call.reject(signal?.reason);
    const timeout = new DeadlineTimer(() => {
      const message = `Task ${id} did not finish within timeout (${timeoutMs} ms). It was not cancelled.`;
      call.reject(new TaskQueueError('WAIT_TIMEOUT', message));
    });
    timeout.setIn(timeoutMs);
    signal?.addEventListener('abort', onAbort);
    this.pollIntervalMs = MIN_POLL_INTERVAL_MS;
    this.loop.requestRun();
    try {
      return await call.promise;
    } finally {
      timeout.stop();
      signal?.removeEventListener('abort', onAbort);
      calls.delete(call);
      if (calls.size === 0) this.callsById.delete(id);
    }
  }

  close(error: Error): void {
    this.pollTimer.stop();
    void this.loop.stop();
    for (const calls of this.callsById.values()) for (const call of calls) call.reject(error);
  }

  private async pollTasks(): Promise<void> {
    if (this.callsById.size === 0) return;
    const polledIds = [...this.callsById.keys()];
    const unfinishedIds = new Set(await this.store.filterUnfinishedIds(polledIds));
    const ids = polledIds.filter((id) => !unfinishedIds.has(id));
    const tasks = ids.length > 0 ? await this.store.find({ ids }) : [];
    const tasksById = new Map(tasks.map((task) => [task.id, task]));
    for (const id of ids) {
      const task = tasksById.get(id);
      for (const call of this.callsById.get(id) ?? []) {
        if (!task) call.reject(createTaskNotFoundError(id));
        else if (isFinished(task.status)) call.resolve(task);
      }
    }
    if (unfinishedIds.size > 0 || tasks.some(({ status }) => !isFinished(status)))
      this.pollTimer.setIn(this.pollIntervalMs);
    this.pollIntervalMs = Math.min(MAX_POLL_INTERVAL_MS, this.pollIntervalMs * 1.5);
  }
}
