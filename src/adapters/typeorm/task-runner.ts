import type { QueryConfig, QueryResult, Submittable } from 'pg';
import type { DataSource, EntityManager, QueryRunner } from 'typeorm';
import type { Isolation } from '../../core/store/task-transaction.js';
import type { Scope } from '../../stores/postgres/transaction/scope.js';
import type { RunnerTransaction, TaskRunner, TaskRunnerClass } from './transaction-types.js';

type Work<T> = (manager: EntityManager) => Promise<T>;
export type TransactionArguments<T> = [Work<T>] | [isolation: string, Work<T>];

export function nestIn<T>(
  business: RunnerTransaction,
  from: TaskRunner | undefined,
  args: TransactionArguments<T>,
): Promise<T> {
  const [isolation, work] = typeof args[0] === 'function' ? [undefined, args[0]] : (args as [Isolation, Work<T>]);
  return business.savepoints.nest(from, isolation, work);
}

/** Extends the app's own copy of TypeORM, which this package never imports. */
export function defineTaskRunner(dataSource: DataSource): TaskRunnerClass {
  const Base = dataSource.driver.createQueryRunner('master').constructor as new (
    driver: unknown,
    mode: string,
  ) => QueryRunner;

  return class extends Base implements TaskRunner {
    startedBy: TaskRunner | undefined;
    override isTransactionActive = true;
    override isReleased = false;
    private ownManager: EntityManager | undefined;

    constructor(
      readonly business: RunnerTransaction,
      readonly scope: Scope,
    ) {
      super(dataSource.driver, 'master');
    }

    /** Made when it is asked for, since most runners serve one statement and never are. */
    override get manager(): EntityManager {
      if (this.ownManager) return this.ownManager;
      const manager = (this.ownManager = dataSource.createEntityManager(this));
      manager.transaction = <T>(...args: TransactionArguments<T>) => nestIn(this.business, this, args);
      return manager;
    }

    override set manager(manager: EntityManager) {
      this.ownManager = manager;
    }

    /** Not the pg client, which would outlive the attempt, but a stand-in with its `query`. */
    override connect(): Promise<unknown> {
      if (this.business.heardFromOutside) return super.connect();
      return Promise.resolve({
        query: (query: string | QueryConfig | Submittable, values?: unknown[]): Promise<QueryResult> | Submittable => {
          if (typeof query === 'string') return this.business.statement(this, { text: query, values });
          if ('submit' in query) return this.business.stream(this, query);
          return this.business.statement(this, values ? { ...query, values } : query);
        },
      });
    }

    override startTransaction(isolation?: Isolation): Promise<void> {
      if (this.business.heardFromOutside) return super.startTransaction(isolation);
      return this.business.savepoints.start(this, isolation);
    }

    override commitTransaction(): Promise<void> {
      return this.business.heardFromOutside ? super.commitTransaction() : this.business.savepoints.commit(this);
    }

    override rollbackTransaction(): Promise<void> {
      return this.business.heardFromOutside ? super.rollbackTransaction() : this.business.savepoints.rollback(this);
    }

    reopen(): void {
      this.isReleased = false;
      this.isTransactionActive = false;
    }
  };
}
