import { parseTaskMetadata } from '../../core/task-metadata.js';
import type { ClientSession, EntityManager } from '../../core/driver-types.js';
import { createAttemptEndedError, TaskQueueError } from '../../core/errors.js';
import { Snooze } from '../../core/handler-errors.js';
import { serializeJson } from '../../core/validation/json.js';
import { functionOf } from '../../core/validation/parsers.js';
import { getAttemptNumber, getMaxAttempts } from '../../core/retry-policy.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import type { TaskRef } from '../../core/task.js';
import type { BatchContext, TaskContext, TaskInfo } from '../../handlers/task-context.js';
import type { Attempt } from './attempt.js';

/** A handler's second argument. Fields are computed when read. Methods are getters, so they can be destructured. */
export class TaskContextImpl implements TaskContext, BatchContext {
  readonly id: string;
  readonly type: string;
  readonly #attempt: Attempt;
  readonly #task: ClaimedTask;
  #tasks: TaskInfo[] | undefined;

  constructor(attempt: Attempt, task: ClaimedTask) {
    this.id = task.id;
    this.type = task.type;
    this.#attempt = attempt;
    this.#task = task;
  }

  get attempt(): number {
    return getAttemptNumber(this.#task);
  }

  get maxAttempts(): number {
    return getMaxAttempts(this.#task, this.#attempt.handler);
  }

  get runAt(): Date {
    return new Date(parseTaskMetadata(this.#task.details.context).slot ?? this.#task.runAt);
  }

  get ref(): TaskRef | null {
    return this.#task.details.ref ?? null;
  }

  get group(): string | null {
    return this.#task.details.group ?? null;
  }

  get idempotencyKey(): string {
    return `${this.#attempt.dependencies.installation}-${this.id}`;
  }

  get context(): unknown {
    return parseTaskMetadata(this.#task.details.context).app;
  }

  get tasks(): TaskInfo[] {
    return (this.#tasks ??= this.#attempt.claims.map((task) => new TaskContextImpl(this.#attempt, task)));
  }

  get signal(): AbortSignal {
    return this.#attempt.signal;
  }

  get manager(): EntityManager {
    return this.#getHandle('manager') as EntityManager;
  }

  get session(): ClientSession {
    return this.#getHandle('session') as ClientSession;
  }

  get lastProgress(): unknown {
    return JSON.parse(this.#attempt.progress?.latest ?? this.#task.details.progress ?? 'null');
  }

  get progress(): TaskContext['progress'] {
    return (value) => {
      if (this.#attempt.claims.length > 1) {
        throw new TaskQueueError('INVALID_INPUT', 'A batch has no progress: it belongs to one task.');
      }
      this.#attempt.reportProgress(serializeJson(value, 'progress'));
    };
  }

  get snooze(): TaskContext['snooze'] {
    return (duration) => new Snooze(duration);
  }

  get outsideTransaction(): TaskContext['outsideTransaction'] {
    const { transaction, dependencies } = this.#attempt;
    return (work) =>
      dependencies.attemptStorage.run(undefined, () =>
        transaction.runOutside((handle) => work(handle as EntityManager)),
      );
  }

  get afterCommit(): TaskContext['afterCommit'] {
    return (callback) => {
      if (this.#attempt.phase !== 'running') throw createAttemptEndedError();
      functionOf()(callback, "afterCommit's argument");
      this.#attempt.addAfterCommit(() => runWithoutTransaction(this.#attempt, callback));
    };
  }

  get dependencies(): TaskContext['dependencies'] {
    return () => this.#attempt.dependencies.store.requests.listDependencies(this.id);
  }

  /** Returns undefined for the other store's name, so code for both stores can pass `{ manager, session }` on. */
  #getHandle(name: 'manager' | 'session'): unknown {
    return this.#attempt.dependencies.store.transactionOptionName === name
      ? this.#attempt.transaction.handle
      : undefined;
  }
}

/** Runs `work` like a `transactional: false` handler, so that it counts against the same limit on connections. */
async function runWithoutTransaction({ dependencies, worker, claims }: Attempt, work: () => unknown): Promise<void> {
  const transaction = dependencies.store.worker.createTransaction({ worker, claims, transactional: false });
  try {
    await dependencies.attemptStorage.run({ claims, transactional: false, transaction }, work);
  } finally {
    await transaction.rollback();
  }
}
