import type { HandlerRegistry } from '../handlers/handler-registry.js';
import type { TaskMetadata } from '../core/task-metadata.js';
import { UnknownDependencyError } from '../core/errors.js';
import { serializeJson } from '../core/validation/json.js';
import type { Enqueued, NewTask, Transaction } from '../core/store/request.store.js';
import type { TaskStore } from '../core/store/task.store.js';
import { noop } from '../core/noop.js';
import {
  getTraceCarrier,
  describeTasks,
  failSpan,
  runInSpan,
  type Span,
  startEnqueueSpan,
} from '../observability/tracing.js';
import type { QueueRuntime } from '../core/queue-runtime.js';
import { cascadeToDependents } from './cancellation.js';
import { rethrowWithIndex } from './new-task.js';
import { InsertBatcher } from './insert-batcher.js';

/** Adds metadata to parsed tasks, validates their payloads, and inserts them. */
export class Enqueuer {
  private readonly unkeyedBatcher: InsertBatcher;
  /** Keyed tasks are batched separately, because a key may be locked by another caller's open transaction. */
  private readonly keyedBatcher: InsertBatcher;
  /** The calls outside a transaction that `flush` must await and that neither batcher holds. */
  private readonly inFlight = new Set<Promise<unknown>>();

  constructor(
    private readonly runtime: QueueRuntime,
    private readonly handlers: HandlerRegistry,
    private readonly store: TaskStore,
  ) {
    this.unkeyedBatcher = new InsertBatcher(store.requests, (task) => this.insertSingle(task, undefined));
    this.keyedBatcher = new InsertBatcher(store.requests, (task) => this.insertSingle(task, undefined));
  }

  enqueueOne(task: NewTask, transaction: Transaction | undefined): Promise<Enqueued> {
    const span = startEnqueueSpan(task.type);
    if (!span) return this.insertOne(task, transaction, span);
    return traceEnqueue(span, async () => [await this.insertOne(task, transaction, span)]).then(
      ([enqueued]) => enqueued!,
    );
  }

  enqueueMany(tasks: NewTask[], transaction: Transaction | undefined): Promise<Enqueued[]> {
    const span = startEnqueueSpan(tasks.every(({ type }) => type === tasks[0]!.type) ? tasks[0]!.type : '(many)');
    const insert = (): Promise<Enqueued[]> => this.trackCall(this.insertMany(tasks, transaction, span), transaction);
    return span ? traceEnqueue(span, insert) : insert();
  }

  /** Validates the payload after a JSON round trip. Returns undefined if this process has no validator for the type. */
  validatePayload({ type, payload }: Pick<NewTask, 'type' | 'payload'>): Promise<unknown> | undefined {
    return this.handlers.byType.get(type)?.validatePayload?.(JSON.parse(payload));
  }

  /** Resolves when every enqueue outside a transaction has ended, so that the store can be closed. */
  async flush(): Promise<void> {
    do {
      await Promise.allSettled(this.inFlight);
      await Promise.all([this.unkeyedBatcher.flush(), this.keyedBatcher.flush()]);
    } while (this.inFlight.size > 0);
  }

  private trackCall<T>(call: Promise<T>, transaction: Transaction | undefined): Promise<T> {
    if (transaction) return call;
    this.inFlight.add(call);
    return call.finally(() => this.inFlight.delete(call));
  }

  private insertOne(task: NewTask, transaction: Transaction | undefined, span: Span | undefined): Promise<Enqueued> {
    this.addMetadata([task], span);
    const validation = this.validatePayload(task);
    if (!validation) return this.dispatchInsert(task, transaction);
    return this.trackCall(
      validation.then(() => this.dispatchInsert(task, transaction)),
      transaction,
    );
  }

  private dispatchInsert(task: NewTask, transaction: Transaction | undefined): Promise<Enqueued> {
    if (transaction || task.after) return this.insertSingle(task, transaction);
    return (task.key === undefined ? this.unkeyedBatcher : this.keyedBatcher).add(task);
  }

  private insertSingle(task: NewTask, transaction: Transaction | undefined): Promise<Enqueued> {
    return this.trackCall(this.insertTasks([task], transaction), transaction).then(([enqueued]) => enqueued!);
  }

  private async insertMany(
    tasks: NewTask[],
    transaction: Transaction | undefined,
    span: Span | undefined,
  ): Promise<Enqueued[]> {
    this.addMetadata(tasks, span);
    for (let index = 0; index < tasks.length; index++) {
      const validation = this.validatePayload(tasks[index]!);
      if (validation) await validation.catch((error: unknown) => rethrowWithIndex(index, error));
    }
    return this.insertTasks(tasks, transaction).catch((error: unknown) => {
      const index =
        error instanceof UnknownDependencyError ? tasks.findIndex(({ after }) => after?.includes(error.id)) : -1;
      if (index < 0) throw error;
      return rethrowWithIndex(index, error);
    });
  }

  private async insertTasks(tasks: NewTask[], transaction: Transaction | undefined): Promise<Enqueued[]> {
    const { store } = this;
    const results = await store.requests.insert(tasks, transaction);
    const parentIds = store.optimizations?.getUncheckedParentIds?.(tasks);
    if (!parentIds?.length) return results;
    // If this fails, the workers' sweep finds the dependents.
    const resolveParents = (): void => void cascadeToDependents(store, this.runtime.events, parentIds).catch(noop);
    if (transaction) store.requests.afterCommit(transaction, resolveParents);
    else resolveParents();
    return results;
  }

  private addMetadata(tasks: NewTask[], span: Span | undefined): void {
    const app = this.runtime.settings.context?.capture();
    // During runDue({ until }), the delay of a handler's enqueue counts from the simulated time.
    const offsetMs = this.runtime.attemptStorage.getStore() ? this.runtime.clock.offsetMs : 0;
    if (app === undefined && !span && !offsetMs) return;
    const metadata: TaskMetadata = { app, trace: span && getTraceCarrier(span) };
    const context = app !== undefined || span ? serializeJson(metadata, 'context.capture()') : undefined;
    for (const task of tasks) {
      task.context = context;
      if (offsetMs && task.delayMs) task.delayMs += offsetMs;
    }
  }
}

async function traceEnqueue(span: Span, work: () => Promise<Enqueued[]>): Promise<Enqueued[]> {
  try {
    const enqueued = await runInSpan(span, work);
    describeTasks(span, enqueued);
    return enqueued;
  } catch (error) {
    failSpan(span, error);
    throw error;
  } finally {
    span.end();
  }
}
