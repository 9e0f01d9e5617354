import type { AsyncLocalStorage } from 'node:async_hooks';
import type { Pool } from 'pg';
import type { DataSource } from 'typeorm';
import type { Isolation, RunningTask } from '../../core/store/task-transaction.js';
import type { ConnectionBudget } from '../../stores/postgres/transaction/connection-budget.js';
import type { OutcomeInsert } from '../../stores/postgres/transaction/outcome.js';
import type { Scope } from '../../stores/postgres/transaction/scope.js';
import type { ConnectionSources } from '../../stores/postgres/transaction/task-connection.js';
import type { Watchdog } from '../../stores/postgres/transaction/watchdog.js';
import type { TaskRunnerClass } from './transaction-types.js';

/** What all business transactions on one DataSource share. */
export interface Environment extends ConnectionSources {
  readonly dataSource: DataSource;
  readonly pool: Pool;
  readonly outcome: OutcomeInsert;
  /** For `outsideTransaction` and other work that a handler waits for while it holds a share of the other. */
  readonly outsideBudget: ConnectionBudget;
  readonly watchdog: Watchdog;
  readonly running: AsyncLocalStorage<RunningTask | undefined>;
  /** The `transaction(fn)` that the calling code runs in. */
  readonly nested: AsyncLocalStorage<{ root: Scope; scope: Scope }>;
  readonly Runner: TaskRunnerClass;
  /** The DataSource's own `isolationLevel`, and the level that a plain BEGIN gives. */
  readonly configuredIsolation: Isolation | undefined;
  serverIsolation: Isolation;
}
