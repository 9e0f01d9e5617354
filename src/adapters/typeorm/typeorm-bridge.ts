import { AsyncLocalStorage } from 'node:async_hooks';
import type { Pool } from 'pg';
import type { DataSource, EntityManager, QueryRunner } from 'typeorm';
import { InvalidInputError } from '../../core/errors.js';
import type { Isolation, TaskTransaction, TransactionSpec } from '../../core/store/task-transaction.js';
import type { StoreSettings } from '../../core/store/task.store.js';
import { createInvalidInputError } from '../../core/validation/parsers.js';
import type { OrmAdapter } from '../../stores/postgres/orm-adapter.js';
import type { CallerTransaction, StoreContext } from '../../stores/postgres/store-context.js';
import { ConnectionBudget } from '../../stores/postgres/transaction/connection-budget.js';
import { ExtraConnections } from '../../stores/postgres/transaction/extra-connections.js';
import { OutcomeInsert } from '../../stores/postgres/transaction/outcome.js';
import { Watchdog } from '../../stores/postgres/transaction/watchdog.js';
import { BusinessTransaction } from './business-transaction.js';
import { callerTransaction } from './caller-transaction.js';
import type { Environment } from './environment.js';
import { NoTransaction } from './no-transaction.js';
import { defineTaskRunner, nestIn, type TransactionArguments } from './task-runner.js';

const MOST_EXTRA_CONNECTIONS = 4;

/** Connects one DataSource instance to the queue: handlers' work to their transactions, and callers' to `enqueue`. */
export class TypeOrmBridge implements OrmAdapter {
  private readonly env: Environment;
  private patched = false;

  constructor(
    dataSource: DataSource,
    pool: Pool,
    private readonly db: StoreContext,
    settings: StoreSettings,
  ) {
    const size = pool.options.max;
    const forHandlers = settings.maxConnections ?? Math.max(1, size - Math.max(2, Math.round(size * 0.2)));
    const extra = settings.maxConnections === undefined ? Math.min(MOST_EXTRA_CONNECTIONS, forHandlers >> 1) : 0;
    this.env = {
      dataSource,
      pool,
      engine: db.pool,
      outcome: new OutcomeInsert(db.quotedSchema),
      budget: new ConnectionBudget(pool, forHandlers),
      extra: extra > 0 ? new ExtraConnections(pool, extra, db.pool) : undefined,
      outsideBudget: new ConnectionBudget(pool, Math.max(1, size - forHandlers - 1)),
      chains: 0,
      watchdog: new Watchdog(db, settings.leaseMs / 3),
      running: settings.attemptStorage,
      nested: new AsyncLocalStorage(),
      Runner: defineTaskRunner(dataSource),
      configuredIsolation: (dataSource.options as { isolationLevel?: Isolation }).isolationLevel,
      serverIsolation: 'READ COMMITTED',
    };
  }

  /**
   * Overrides two methods of this one DataSource; outside a handler they do what they did. They are never restored,
   * because a handler that outlives the app must still be refused.
   */
  install(serverIsolation: Isolation): void {
    this.env.serverIsolation = serverIsolation;
    if (this.patched) return;
    this.patched = true;
    const { dataSource, running } = this.env;
    const createQueryRunner = dataSource.createQueryRunner.bind(dataSource);
    dataSource.createQueryRunner = (mode) => {
      const current = running.getStore()?.transaction;
      if (current instanceof BusinessTransaction) return current.createRunner(current.root);
      return current instanceof NoTransaction ? current.budgeted(createQueryRunner(mode)) : createQueryRunner(mode);
    };

    const { manager } = dataSource;
    const transaction = manager.transaction.bind(manager) as <T>(...args: TransactionArguments<T>) => Promise<T>;
    manager.transaction = <T>(...args: TransactionArguments<T>): Promise<T> => {
      const current = running.getStore()?.transaction;
      return current instanceof BusinessTransaction ? nestIn(current, undefined, args) : transaction(...args);
    };
  }

  createTransaction(spec: TransactionSpec): TaskTransaction {
    return spec.transactional ? new BusinessTransaction(this.env, spec) : new NoTransaction(this.env, spec);
  }

  resolveTransaction(given: unknown, ambient: unknown): CallerTransaction | undefined {
    const runner =
      this.runnerOf(given, 'manager') ??
      active(this.runnerOf(ambient, 'transaction()')) ??
      // typeorm-transactional makes this the manager of its current transaction.
      active(this.env.dataSource.manager.queryRunner) ??
      this.runnerOfTask();
    return runner && callerTransaction(runner, this.db.pool);
  }

  close(): void {
    this.env.watchdog.stop();
    this.env.extra?.close();
  }

  private runnerOf(manager: unknown, field: string): QueryRunner | undefined {
    if (manager === undefined || manager === null) return undefined;
    const { connection, queryRunner, getRepository } = manager as Partial<EntityManager>;
    if (typeof getRepository !== 'function' || !connection) {
      throw createInvalidInputError(
        field,
        "a TypeORM EntityManager, such as a query runner's or the one that transaction() passes",
        manager,
      );
    }
    if (connection.driver !== this.env.dataSource.driver) {
      throw new InvalidInputError(
        field,
        "belongs to another DataSource than the queue's. Set the dataSource option to that one.",
      );
    }
    return queryRunner;
  }

  private runnerOfTask(): QueryRunner | undefined {
    const task = this.env.running.getStore();
    return task?.transactional ? (task.transaction as BusinessTransaction).runner : undefined;
  }
}

function active(runner: QueryRunner | undefined): QueryRunner | undefined {
  return runner?.isTransactionActive ? runner : undefined;
}
