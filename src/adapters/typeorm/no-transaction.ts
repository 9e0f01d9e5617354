import type { QueryRunner } from 'typeorm';
import type { TaskTransaction, TransactionSpec } from '../../core/store/task-transaction.js';
import { AttemptConnections } from './attempt-connections.js';
import type { Environment } from './environment.js';

/** For `transactional: false`: TypeORM works as it always does, within the handlers' budget of connections. */
export class NoTransaction implements TaskTransaction {
  readonly begun = false;
  private ended = false;

  constructor(
    private readonly env: Environment,
    private readonly spec: TransactionSpec,
    private readonly connections = new AttemptConnections(env.budget, env.outsideBudget),
  ) {}

  get handle(): unknown {
    return this.env.dataSource.manager;
  }

  budgeted(runner: QueryRunner): QueryRunner {
    return this.ended ? runner : this.connections.budgeted(runner);
  }

  commit(): Promise<void> {
    this.ended = true;
    return Promise.resolve();
  }

  rollback(): Promise<boolean> {
    this.ended = true;
    return Promise.resolve(true);
  }

  isInterruption(): boolean {
    return false;
  }

  runOutside<T>(work: (handle: unknown) => Promise<T>): Promise<T> {
    const task = { claims: this.spec.claims, transactional: false, transaction: this };
    return this.env.running.run(task, work, this.handle);
  }
}
