import { decideDependency, formatDependencyFailure } from '../core/dependency-policy.js';
import { UnknownDependencyError } from '../core/errors.js';
import { decideInsert, getRunAt } from '../core/key-policy.js';
import type {
  CancelResult,
  Enqueued,
  NewTask,
  RequestStore,
  TaskSelector,
  Transaction,
} from '../core/store/request.store.js';
import { isFinished, type Task, type TaskStatus } from '../core/task.js';

export interface RecordedTask<T extends string = string> extends Task<T> {
  /** The `delay` option or the debounce's `wait`, in milliseconds. */
  delayMs: number | null;
  retries: number | null;
  after: string[];
  /** The `manager` or `session` that was passed to the enqueue. */
  transaction: unknown;
}

/** An in-memory `RequestStore`. Every write takes effect immediately, and none is rolled back. */
export class RecordingRequestStore implements RequestStore {
  private readonly tasksById = new Map<string, RecordedTask>();
  /** The tasks that were enqueued with `onDependencyFailure: 'run'`. */
  private readonly runOnDependencyFailure = new WeakSet<RecordedTask>();
  private lastId = 0;

  /** Accepts any value, so that a test can pass a mock. */
  resolveTransaction(explicit: unknown): Transaction | undefined {
    return explicit as Transaction | undefined;
  }

  afterCommit(_: Transaction, callback: () => void): void {
    callback();
  }

  async insert(tasks: NewTask[], transaction?: Transaction): Promise<Enqueued[]> {
    const unknownId = tasks.flatMap(({ after = [] }) => after).find((id) => !this.tasksById.has(id));
    if (unknownId !== undefined) throw new UnknownDependencyError(unknownId);
    return tasks.map((task) => this.insertTask(task, transaction));
  }

  insertCoalesced(tasks: NewTask[]): Promise<Enqueued[]> {
    return this.insert(tasks);
  }

  async find(selector: TaskSelector): Promise<Task[]> {
    return this.selectTasks(selector).map((task) => ({ ...task }));
  }

  async filterUnfinishedIds(ids: string[]): Promise<string[]> {
    return this.selectUnfinished({ ids }).map(({ id }) => id);
  }

  listDependencies(id: string): Promise<Task[]> {
    return this.find({ ids: this.tasksById.get(id)?.after ?? [] });
  }

  async cancel(selector: TaskSelector, exceptIds: readonly string[]): Promise<CancelResult> {
    const cancelledIds = this.selectUnfinished(selector).flatMap(({ id }) => (exceptIds.includes(id) ? [] : id));
    for (const id of cancelledIds) this.finishTask(id, { status: 'CANCELLED' });
    return { cancelledIds, fencedClaims: [] };
  }

  async reschedule(id: string, runAt: Date): Promise<TaskStatus | undefined> {
    for (const task of this.selectUnfinished({ ids: [id] })) task.runAt = runAt;
    return this.tasksById.get(id)?.status;
  }

  /** Returns copies of all tasks, in enqueue order. */
  listTasks(): RecordedTask[] {
    return Array.from(this.tasksById.values(), (task) => ({ ...task }));
  }

  /** Returns false if there is no task `id`. */
  finishTask(id: string, outcome: Pick<Task, 'status'> & Partial<Task>): boolean {
    const task = this.tasksById.get(id);
    if (task) Object.assign(task, outcome, { finishedAt: new Date() });
    return task !== undefined;
  }

  /** Returns the ids of the tasks that it cancelled. Parents precede their dependents, so one pass is enough. */
  cancelFailedDependents(): string[] {
    return [...this.tasksById.values()].flatMap((task) => (this.cancelIfDependencyFailed(task) ? task.id : []));
  }

  clear(): void {
    this.tasksById.clear();
  }

  private insertTask(task: NewTask, transaction: Transaction | undefined): Enqueued {
    const { type, key } = task;
    const now = Date.now();
    const payload: unknown = JSON.parse(task.payload);
    // A recorded task has no `uniqueForMs`, so it releases its key when it finishes. It is also never PROCESSING.
    const decision = decideInsert(task, key === undefined ? [] : this.selectTasks({ type, key }), now);
    if (decision.action === 'debounce') Object.assign(decision.owner, { payload, runAt: new Date(decision.runAt) });
    if (decision.action !== 'create') return { id: decision.owner.id, created: false };

    const recorded: RecordedTask = {
      id: String(++this.lastId),
      type,
      status: 'PENDING',
      payload,
      priority: task.priority ?? 0,
      ref: task.ref ?? null,
      group: task.group ?? null,
      key: key ?? null,
      runAt: new Date(getRunAt(task, now)),
      createdAt: new Date(now),
      startedAt: null,
      finishedAt: null,
      retryCount: 0,
      errorMessage: null,
      result: null,
      progress: null,
      delayMs: task.delayMs ?? null,
      retries: task.retries ?? null,
      after: task.after ?? [],
      transaction,
    };
    this.tasksById.set(recorded.id, recorded);
    if (task.runOnDependencyFailure) this.runOnDependencyFailure.add(recorded);
    this.cancelIfDependencyFailed(recorded);
    return { id: recorded.id, created: true };
  }

  private cancelIfDependencyFailed(task: RecordedTask): boolean {
    const failedParent = this.selectTasks({ ids: task.after }).find(
      ({ status }) => decideDependency(status, this.runOnDependencyFailure.has(task)) === 'failed',
    );
    if (!failedParent || isFinished(task.status)) return false;
    const errorMessage = formatDependencyFailure(failedParent.id, failedParent.status);
    return this.finishTask(task.id, { status: 'CANCELLED', errorMessage });
  }

  private selectUnfinished(selector: TaskSelector): RecordedTask[] {
    return this.selectTasks(selector).filter(({ status }) => !isFinished(status));
  }

  private selectTasks(selector: TaskSelector): RecordedTask[] {
    if ('ids' in selector) return selector.ids.flatMap((id) => this.tasksById.get(id) ?? []);
    return [...this.tasksById.values()].filter(({ type, key, ref }) =>
      'ref' in selector
        ? ref?.table === selector.ref.table && ref.id === selector.ref.id
        : type === selector.type && key === selector.key,
    );
  }
}
