import { EventEmitter } from 'node:events';
import type { AttemptOutcome, Task } from './task.js';

/** Identifies an attempt. Events never contain payloads. */
export interface TaskEvent {
  id: string;
  type: string;
  attempt: number;
}

export interface TaskFailureEvent extends TaskEvent {
  errorMessage: string;
}

/** A change made through the admin API, the CLI or `TaskAdminService`. */
export interface AdminEvent {
  action: 'enqueue' | 'retry' | 'cancel' | 'run' | 'delete' | 'pause' | 'resume';
  target: { id: string } | { filter: object } | { type: string } | { schedule: string };
  /** The number of changed tasks, types or schedules. A bulk action that fails reports its count so far. */
  count: number;
  /** `request.user`, if the app's guard sets it. */
  user?: unknown;
}

/**
 * The events by name. Each is emitted only in the process that caused it. An event for the result of an attempt is
 * emitted after the store has recorded that result.
 */
export interface TaskQueueEvents {
  claimed: TaskEvent;
  started: TaskEvent;
  completed: TaskEvent;
  /** The attempt failed, and the task is PENDING again. */
  retrying: TaskFailureEvent & { delayMs: number };
  /** The task ended in ERROR. */
  failed: TaskFailureEvent;
  snoozed: TaskEvent & { delayMs: number };
  /** A shutdown, a dropped connection or a conflict interrupted the attempt, and the task runs again. */
  interrupted: TaskFailureEvent;
  /** This worker rescued the task from `worker`, whose lease had expired, and the task runs again. */
  rescued: TaskEvent & { worker: string };
  /** This worker's claim was revoked, because the task was cancelled or another worker rescued it. */
  revoked: TaskEvent;
  /** This process cancelled the task, subject to the commit of the caller's transaction. */
  cancelled: Pick<Task, 'id'>;
  /** An admin action changed the queue. Use it for an audit log. */
  admin: AdminEvent;
  /** The handler has ended, and the attempt is about to be settled. `waitMs` is the time from `runAt` to the claim. */
  ended: TaskEvent & { outcome: AttemptOutcome; runMs: number; waitMs: number };
  /** Store operations began to fail. It is emitted once per outage. */
  outage: { error: unknown };
  recovered: { downMs: number };
  /** One of the app's callbacks threw: a listener, `afterCommit` or `backoff`. No task is affected. */
  callbackError: { source: string; error: unknown };
}

export type TaskQueueListener<E extends keyof TaskQueueEvents> = (event: TaskQueueEvents[E]) => unknown;

/** A typed event emitter. A listener's error is emitted as `callbackError`, and never reaches the caller of `emit`. */
export class EventBus {
  private readonly emitter = new EventEmitter().setMaxListeners(0);

  /** Returns a function that removes the listener. */
  on<E extends keyof TaskQueueEvents>(name: E, listener: TaskQueueListener<E>): () => void {
    const safeListener = (event: TaskQueueEvents[E]): void => {
      void Promise.try(listener, event).catch((error: unknown) => {
        if (name !== 'callbackError') this.emit('callbackError', { source: `A "${name}" listener`, error });
      });
    };
    this.emitter.on(name, safeListener);
    return () => void this.emitter.off(name, safeListener);
  }

  /** Lets a hot path skip the allocation of an event that has no listener. */
  hasListeners(name: keyof TaskQueueEvents): boolean {
    return this.emitter.listenerCount(name) > 0;
  }

  emit<E extends keyof TaskQueueEvents>(name: E, event: TaskQueueEvents[E]): void {
    this.emitter.emit(name, event);
  }
}
