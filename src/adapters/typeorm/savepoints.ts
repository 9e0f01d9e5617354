import type { EntityManager } from 'typeorm';
import { TaskQueueError } from '../../core/errors.js';
import { type Isolation, ISOLATION_LEVELS } from '../../core/store/task-transaction.js';
import { Scope } from '../../stores/postgres/transaction/scope.js';
import type { Environment } from './environment.js';
import type { RunnerTransaction, TaskRunner } from './transaction-types.js';

interface Manual {
  runner: TaskRunner;
  /** A runner may nest transactions of its own. */
  open: Array<{ name: string; enlisted: number; othersWrote: boolean }>;
}

export function misuse(message: string): TaskQueueError {
  return new TaskQueueError('TRANSACTION_MISUSE', message);
}

/** The transactions that a handler's code begins, as savepoints of the business transaction. */
export class Savepoints {
  private count = 0;
  private manual: Manual | undefined;

  constructor(
    private readonly env: Environment,
    private readonly transaction: RunnerTransaction,
  ) {}

  get manualIsOpen(): boolean {
    return this.manual !== undefined;
  }

  /** `transaction(work)`. Other work in the scope around it waits, so a rollback erases nothing of theirs. */
  async nest<T>(
    from: TaskRunner | undefined,
    isolation: Isolation | undefined,
    work: (manager: EntityManager) => Promise<T>,
  ): Promise<T> {
    const { transaction } = this;
    this.assertIsolation(isolation);
    const parent = transaction.scopeFor(from?.scope ?? transaction.root);
    return parent.lock.runWithPermit(async () => {
      const scope = new Scope(parent);
      const runner = transaction.createRunner(scope);
      runner.startedBy = from?.startedBy ?? from;
      const name = this.nextName();
      const enlisted = transaction.events.size;
      const end = (ended: Scope['ended'], text: string): Promise<unknown> => {
        scope.ended = ended;
        return scope.lock.runWithPermit(() => transaction.send({ text }));
      };

      await transaction.send({ text: `SAVEPOINT ${name}` });
      try {
        const result = await this.env.nested.run({ root: transaction.root, scope }, async () => {
          await this.announceStart(runner);
          return work(runner.manager);
        });
        await end('released', `RELEASE SAVEPOINT ${name}`);
        return result;
      } catch (error) {
        await end('rolled back', rollbackTo(name)).catch((failure: Error) => transaction.doom(failure));
        await this.env.nested.run({ root: transaction.root, scope: new Scope(parent) }, () =>
          transaction.events.rolledBackTo(enlisted),
        );
        throw error;
      } finally {
        await runner.release();
      }
    });
  }

  /** A runner's `startTransaction()`. No async context says which work belongs to it, so it cannot make others wait. */
  async start(runner: TaskRunner, isolation: Isolation | undefined): Promise<void> {
    this.assertIsolation(isolation);
    if (this.manual && this.manual.runner !== runner) {
      throw misuse(
        'Two query runners have transactions open in one task, where they share a connection. Use dataSource.transaction(), or end the first before the second starts.',
      );
    }
    const name = this.nextName();
    this.manual ??= { runner, open: [] };
    this.manual.open.push({ name, enlisted: this.transaction.events.size, othersWrote: false });
    await this.transaction.statement(runner, { text: `SAVEPOINT ${name}` });
    await this.announceStart(runner);
  }

  async commit(runner: TaskRunner): Promise<void> {
    await this.transaction.statement(runner, { text: `RELEASE SAVEPOINT ${this.innermost(runner).name}` });
    this.close();
  }

  async rollback(runner: TaskRunner): Promise<void> {
    const savepoint = this.innermost(runner);
    try {
      await this.transaction.statement(runner, { text: rollbackTo(savepoint.name) });
    } finally {
      this.close();
    }
    if (savepoint.othersWrote) {
      throw this.transaction.doom(
        misuse(
          "A query runner's rollback also undid writes that were made beside it, on the task's one connection. Use dataSource.transaction(), or make those writes through the runner.",
        ),
      );
    }
    await this.transaction.events.rolledBackTo(savepoint.enlisted);
  }

  noteWrite(runner: TaskRunner): void {
    if (!this.manual || this.manual.runner === runner || runner.startedBy === this.manual.runner) return;
    for (const savepoint of this.manual.open) savepoint.othersWrote = true;
  }

  private innermost(runner: TaskRunner): Manual['open'][number] {
    if (this.manual?.runner === runner) return this.manual.open.at(-1)!;
    throw misuse(
      "This query runner has started no transaction. The task's own commits when the handler returns, and rolls back when it throws.",
    );
  }

  private close(): void {
    this.manual?.open.pop();
    if (this.manual?.open.length === 0) this.manual = undefined;
  }

  private nextName(): string {
    return `task_queue_${++this.count}`;
  }

  private async announceStart(runner: TaskRunner): Promise<void> {
    if (this.env.dataSource.subscribers.length === 0) return;
    this.transaction.events.enlist(runner);
    await runner.broadcaster.broadcast('BeforeTransactionStart');
    await runner.broadcaster.broadcast('AfterTransactionStart');
  }

  private assertIsolation(wanted: Isolation | undefined): void {
    const actual = this.transaction.isolation;
    // PostgreSQL's READ UNCOMMITTED is READ COMMITTED.
    if (!wanted || ISOLATION_LEVELS.indexOf(wanted) <= Math.max(1, ISOLATION_LEVELS.indexOf(actual))) return;
    throw misuse(
      `A nested transaction asks for ${wanted}, but the task's runs at ${actual}. Set isolation: '${wanted}' on @TaskHandler.`,
    );
  }
}

function rollbackTo(name: string): string {
  return `ROLLBACK TO SAVEPOINT ${name};RELEASE SAVEPOINT ${name}`;
}
