import { HandlerRegistry } from '../handlers/handler-registry.js';
import { cancelTasks } from './cancellation.js';
import { Inject, Injectable } from '@nestjs/common';
import { InvalidInputError, createQueueClosedError, createTaskNotFoundError, TaskQueueError } from '../core/errors.js';
import { type Instant, parseInstant } from '../core/validation/instant.js';
import { serializeJson } from '../core/validation/json.js';
import { parseId, parseType } from '../core/validation/parsers.js';
import { defineSchedule } from '../core/validation/schedule.js';
import { getNextOccurrence } from '../core/cron.js';
import type { Enqueued, Transaction } from '../core/store/request.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import type { Task, TaskPayload, TaskType } from '../core/task.js';
import { QueueRuntime } from '../core/queue-runtime.js';
import { Enqueuer } from './enqueuer.js';
import { parseEnqueueOptions, parseItems, toNewTask } from './new-task.js';
import {
  type CancelTarget,
  type EnqueueItem,
  type EnqueueOptions,
  parseCancelTarget,
  parseRef,
  parseScheduleName,
  parseScheduleOptions,
  parseTransactionOptions,
  parseWaitOptions,
  type RefInput,
  type RuntimeScheduleOptions,
  type TransactionOptions,
  type WaitOptions,
} from './request-options.js';
import { TaskWaiter } from './task-waiter.js';

type EnqueueArguments<P> = undefined extends P
  ? [payload?: P, options?: EnqueueOptions]
  : [payload: P, options?: EnqueueOptions];

const NO_OPTIONS = Object.freeze({});
const DEFAULT_WAIT_MS = 30_000;

/**
 * Enqueues, reads, cancels and schedules tasks. Invalid input is rejected with an `InvalidInputError` before anything
 * is stored, and the caller's transaction remains usable.
 */
@Injectable()
export class TaskRequestService {
  private enqueuer: Enqueuer | undefined;
  private waiter: TaskWaiter | undefined;

  constructor(
    @Inject(QueueRuntime) private readonly runtime: QueueRuntime,
    @Inject(HandlerRegistry) private readonly handlers: HandlerRegistry,
  ) {
    runtime.beforeClose(() => {
      this.waiter?.close(createQueueClosedError());
      return this.enqueuer?.flush();
    });
  }

  /** Adds a task. In a transaction, it exists only if that commits. Otherwise it is durable when this resolves. */
  enqueue<T extends TaskType>(type: T, ...rest: EnqueueArguments<TaskPayload<T>>): Promise<Enqueued>;
  async enqueue(type: string, payload?: unknown, options?: EnqueueOptions): Promise<Enqueued> {
    const parsed = options === undefined ? NO_OPTIONS : parseEnqueueOptions(options, '');
    const task = toNewTask(parseType(type, 'type'), serializeJson(payload, 'payload'), parsed);
    const store = this.runtime.opened?.store ?? (await this.runtime.open());
    return await this.getEnqueuer(store).enqueueOne(task, this.resolveTransaction(store, parsed));
  }

  /** Adds all of the tasks or none. The results are in the order of `tasks`. */
  async enqueueMany(tasks: readonly EnqueueItem[], options: TransactionOptions = NO_OPTIONS): Promise<Enqueued[]> {
    const newTasks = parseItems(tasks);
    const { store, transaction } = await this.resolveStoreAndTransaction(options);
    return newTasks.length === 0 ? [] : this.getEnqueuer(store).enqueueMany(newTasks, transaction);
  }

  /** Returns the task, or null if the id is unknown or the task was pruned. */
  async get<T extends TaskType = TaskType>(
    id: string,
    options: TransactionOptions = NO_OPTIONS,
  ): Promise<Task<T> | null> {
    const ids = [parseId(id, 'id')];
    const { store, transaction } = await this.resolveStoreAndTransaction(options);
    const [task] = await store.requests.find({ ids }, transaction);
    return (task as Task<T> | undefined) ?? null;
  }

  /** Returns the tasks that were enqueued with this `ref`, oldest first. */
  async findByRef(ref: RefInput, options: TransactionOptions = NO_OPTIONS): Promise<Task[]> {
    const selector = { ref: parseRef(ref, 'ref') };
    const { store, transaction } = await this.resolveStoreAndTransaction(options);
    return store.requests.find(selector, transaction);
  }

  /** Resolves with the finished task, whatever its status. Call it after the enqueue's transaction has committed. */
  async waitFor<T extends TaskType = TaskType>(id: string, options: WaitOptions = NO_OPTIONS): Promise<Task<T>> {
    const { timeout = DEFAULT_WAIT_MS, signal } = parseWaitOptions(options, '');
    const taskId = parseId(id, 'id');
    const store = await this.runtime.open();
    this.waiter ??= new TaskWaiter(store.requests, this.runtime.events, this.runtime.runDetached);
    return this.waiter.wait(taskId, timeout === false ? Infinity : timeout, signal) as Promise<Task<T>>;
  }

  /**
   * Cancels the unfinished tasks that match `target`, and returns their count. A running task is aborted and rolled
   * back, unless it has already committed. A call from a handler skips the task of that handler.
   */
  async cancel(target: CancelTarget, options: TransactionOptions = NO_OPTIONS): Promise<{ cancelled: number }> {
    const selector = parseCancelTarget(target);
    const { store, transaction } = await this.resolveStoreAndTransaction(options);
    const exceptIds = this.runtime.attemptStorage.getStore()?.claims.map(({ id }) => id) ?? [];
    const ids = await cancelTasks(store, this.runtime.events, selector, { exceptIds, transaction });
    return { cancelled: ids.length };
  }

  /** Changes the `runAt` of a PENDING task. Rejects with `WRONG_STATE` for a task in any other status. */
  async reschedule(id: string, runAt: Instant, options: TransactionOptions = NO_OPTIONS): Promise<void> {
    const [taskId, date] = [parseId(id, 'id'), parseInstant(runAt, 'runAt')];
    const { store, transaction } = await this.resolveStoreAndTransaction(options);
    const status = await store.requests.reschedule(taskId, date, transaction);
    if (status === undefined) throw createTaskNotFoundError(taskId);
    if (status === 'PENDING') return;
    throw new TaskQueueError('WRONG_STATE', `Task ${taskId} is ${status}, and only a PENDING task can be rescheduled.`);
  }

  /** Creates or replaces a recurring task. If `cron` and `timeZone` are unchanged, its next occurrence is kept. */
  async schedule<T extends TaskType>(name: string, options: RuntimeScheduleOptions<T>): Promise<void> {
    const parsed = parseScheduleOptions(options, '');
    const definition = defineSchedule(parseScheduleName(name, 'name'), parsed.type, parsed);
    const store = await this.runtime.open();
    const transaction = this.resolveTransaction(store, parsed);
    await this.getEnqueuer(store).validatePayload(definition);
    const nextAt = getNextOccurrence(definition, await store.schedules.getTime(transaction));
    await store.schedules.save(definition, nextAt, transaction);
  }

  /** Removes a schedule. A task that the schedule has already created is not cancelled. */
  async unschedule(name: string, options: TransactionOptions = NO_OPTIONS): Promise<{ removed: boolean }> {
    const scheduleName = parseScheduleName(name, 'name');
    const { store, transaction } = await this.resolveStoreAndTransaction(options);
    return { removed: await store.schedules.remove(scheduleName, transaction) };
  }

  private getEnqueuer(store: TaskStore): Enqueuer {
    return (this.enqueuer ??= new Enqueuer(this.runtime, this.handlers, store));
  }

  private async resolveStoreAndTransaction(
    options: unknown,
  ): Promise<{ store: TaskStore; transaction: Transaction | undefined }> {
    const parsed = parseTransactionOptions(options, '');
    const store = await this.runtime.open();
    return { store, transaction: this.resolveTransaction(store, parsed) };
  }

  protected resolveTransaction(
    store: TaskStore,
    options: { manager?: unknown; session?: unknown },
  ): Transaction | undefined {
    const name = store.transactionOptionName;
    const otherName = name === 'manager' ? 'session' : 'manager';
    if (options[otherName] !== undefined) {
      throw new InvalidInputError(otherName, `is not supported by this store. Pass ${name}.`);
    }
    return store.requests.resolveTransaction(options[name], this.runtime.settings.transaction?.());
  }
}
