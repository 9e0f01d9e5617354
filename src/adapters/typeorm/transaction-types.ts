import type { QueryConfig, QueryResult, Submittable } from 'pg';
import type { EntityManager, QueryRunner } from 'typeorm';
import type { Isolation } from '../../core/store/task-transaction.js';
import type { Scope } from '../../stores/postgres/transaction/scope.js';

/** A TypeORM query runner whose statements go to a task's business transaction. */
export interface TaskRunner extends QueryRunner {
  readonly business: RunnerTransaction;
  readonly scope: Scope;
  /** The runner on whose manager `transaction(fn)` was called, if that made this one. */
  startedBy: TaskRunner | undefined;
  /** Undoes `release()`, for a subscriber that hears of the commit later. */
  reopen(): void;
}

export type TaskRunnerClass = new (business: RunnerTransaction, scope: Scope) => TaskRunner;

/** The members of `BusinessTransaction` that its runners and savepoints use. Importing the class would form a cycle. */
export interface RunnerTransaction {
  readonly root: Scope;
  readonly begun: boolean;
  readonly isolation: Isolation;
  readonly heardFromOutside: boolean;
  readonly savepoints: {
    nest<T>(
      from: TaskRunner | undefined,
      isolation: Isolation | undefined,
      work: (manager: EntityManager) => Promise<T>,
    ): Promise<T>;
    start(runner: TaskRunner, isolation: Isolation | undefined): Promise<void>;
    commit(runner: TaskRunner): Promise<void>;
    rollback(runner: TaskRunner): Promise<void>;
  };
  readonly events: {
    readonly size: number;
    enlist(runner: TaskRunner): void;
    rolledBackTo(kept: number): Promise<void>;
  };
  createRunner(scope: Scope): TaskRunner;
  scopeFor(bound: Scope): Scope;
  statement(runner: TaskRunner, config: QueryConfig): Promise<QueryResult>;
  stream(runner: TaskRunner, stream: Submittable): Submittable;
  send(config: QueryConfig): Promise<QueryResult>;
  doom(reason: Error): Error;
  wrote(runner: TaskRunner, onCommit: () => void): void;
}
