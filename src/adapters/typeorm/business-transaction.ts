import type { QueryConfig, QueryResult, Submittable } from 'pg';
import { waitAtMost } from '../../core/deadline-timer.js';
import { describeError } from '../../core/error-text.js';
import { createAttemptEndedError, TaskQueueError } from '../../core/errors.js';
import type { Isolation, TaskTransaction, TransactionSpec } from '../../core/store/task-transaction.js';
import { getSqlState, isConflict, TRANSACTION_IS_ABORTED } from '../../stores/postgres/driver/errors.js';
import { ConnectionBudget } from '../../stores/postgres/transaction/connection-budget.js';
import { canFetch, cursorOf, Cursors } from '../../stores/postgres/transaction/cursor.js';
import { isOutcomeRefused } from '../../stores/postgres/transaction/outcome.js';
import { Scope } from '../../stores/postgres/transaction/scope.js';
import { tagOf } from '../../stores/postgres/transaction/tags.js';
import { TaskConnection } from '../../stores/postgres/transaction/task-connection.js';
import { findTransactionControl } from '../../stores/postgres/transaction/transaction-control.js';
import { AttemptConnections } from './attempt-connections.js';
import { CommitEvents } from './commit-events.js';
import type { Environment } from './environment.js';
import { NoTransaction } from './no-transaction.js';
import { misuse, Savepoints } from './savepoints.js';
import type { RunnerTransaction, TaskRunner } from './transaction-types.js';

/** A silent server must not hold up a shutdown. Giving up is safe, since the claim is then fenced. */
const ROLLBACK_MS = 2_000;
const NOT_WRITES = new Set(['SELECT', 'SHOW', 'SET', 'SAVEPOINT', 'RELEASE', 'DECLARE', 'FETCH', 'CLOSE']);

/** Transaction 2 on PostgreSQL. Every query runner that a handler's code makes sends its statements here. */
export class BusinessTransaction implements TaskTransaction, RunnerTransaction {
  readonly root = new Scope();
  private connection: TaskConnection | undefined;
  private ended = false;
  private cursors: Cursors | undefined;
  private rollingBack: Promise<boolean> | undefined;
  /** Why this transaction must not commit, even if the handler swallows the error. */
  private doomed: Error | undefined;
  /** The error that aborted the transaction, or that the last savepoint was rolled back for. */
  private lastError: unknown;
  private ownRunner: TaskRunner | undefined;
  private ownSavepoints: Savepoints | undefined;
  private ownEvents: CommitEvents | undefined;
  private outsideConnections: AttemptConnections | undefined;
  private onCommit: Array<() => void> | undefined;

  constructor(
    private readonly env: Environment,
    private readonly spec: TransactionSpec,
  ) {}

  get handle(): unknown {
    return this.runner.manager;
  }

  get runner(): TaskRunner {
    return (this.ownRunner ??= this.createRunner(this.root));
  }

  get begun(): boolean {
    return this.connection !== undefined;
  }

  get isolation(): Isolation {
    return this.spec.isolation ?? this.env.configuredIsolation ?? this.env.serverIsolation;
  }

  get savepoints(): Savepoints {
    return (this.ownSavepoints ??= new Savepoints(this.env, this));
  }

  get events(): CommitEvents {
    return (this.ownEvents ??= new CommitEvents(this.env));
  }

  /** The caller is a subscriber that is being told how the transaction ended. */
  get heardFromOutside(): boolean {
    return this.ownEvents?.announcing === true && this.env.running.getStore() === undefined;
  }

  createRunner(scope: Scope): TaskRunner {
    return new this.env.Runner(this, scope);
  }

  /** The deeper of a runner's scope and the one that the calling code is in. */
  scopeFor(bound: Scope): Scope {
    if (this.ended) throw createAttemptEndedError();
    if (!this.ownSavepoints) return bound;
    const nested = this.env.nested.getStore();
    const own = bound.open;
    const ambient = nested?.root === this.root ? nested.scope.open : own;
    if (!own || !ambient) throw misuse('The nested transaction that this statement belongs to was rolled back.');
    return ambient.depth > own.depth ? ambient : own;
  }

  async statement(runner: TaskRunner, config: QueryConfig): Promise<QueryResult> {
    const scope = this.scopeFor(runner.scope);
    this.refuseTransactionControl(config.text);
    const waiting = scope.lock.acquire();
    if (waiting) await waiting;
    try {
      const result = await this.send(config);
      if (NOT_WRITES.has(result.command)) return result;
      this.ownSavepoints?.noteWrite(runner);
      if (this.env.dataSource.subscribers.length > 0) this.events.enlist(runner);
      return result;
    } finally {
      scope.lock.release();
    }
  }

  stream(runner: TaskRunner, stream: Submittable): Submittable {
    const scope = this.scopeFor(runner.scope);
    const cursor = cursorOf(stream);
    this.refuseTransactionControl(cursor.text);
    if (canFetch(cursor)) {
      (this.cursors ??= new Cursors()).open(cursor, (config) => this.statement(runner, config));
      return stream;
    }
    scope.lock
      .runWithPermit(() => this.connect().submit(stream))
      .catch((error: Error) => (stream as { emit?(name: string, error: Error): void }).emit?.('error', error))
      .catch((unheard: Error) => this.doom(unheard));
    return stream;
  }

  /** The caller has the turn. */
  async send(config: QueryConfig): Promise<QueryResult> {
    try {
      const result = await this.connect().query(config);
      if (!config.text.startsWith('ROLLBACK TO')) this.lastError = undefined;
      return result;
    } catch (error) {
      if (getSqlState(error) !== TRANSACTION_IS_ABORTED) this.lastError = error;
      throw error;
    }
  }

  doom(reason: Error): Error {
    this.doomed ??= reason;
    return reason;
  }

  /** For the queue's own writes, which are function calls and so look like reads. */
  wrote(runner: TaskRunner, onCommit: () => void): void {
    this.ownSavepoints?.noteWrite(runner);
    (this.onCommit ??= []).push(onCommit);
  }

  async commit(results: ReadonlyArray<string | undefined>, notAfter: number): Promise<void> {
    if (this.cursors) await this.cursors.closing;
    if (this.ownEvents) await this.ownEvents.beforeCommit();
    this.assertFinished();
    this.ended = true;
    const { connection } = this;
    if (!connection) return;
    try {
      await connection.commit(this.env.outcome.of(this.spec, results, notAfter));
    } catch (error) {
      throw this.explainFailedCommit(error);
    }
    this.rollingBack = Promise.resolve(false);
    this.env.watchdog.forget(connection);
    for (const callback of this.onCommit ?? []) callback();
    if (this.ownEvents) await this.ownEvents.announce('AfterTransactionCommit');
  }

  rollback(): Promise<boolean> {
    this.ended = true;
    return (this.rollingBack ??= this.abandon());
  }

  isInterruption(error: unknown): boolean {
    return this.connection?.lost || isConflict(error) || isConflict(this.lastError) || isOutcomeRefused(error);
  }

  runOutside<T>(work: (handle: unknown) => Promise<T>): Promise<T> {
    const { env } = this;
    this.outsideConnections ??= new AttemptConnections(env.outsideBudget, new ConnectionBudget(env.pool, Infinity));
    const apart = new NoTransaction(env, this.spec, this.outsideConnections);
    return apart.runOutside(async () => {
      // A runner of its own, because typeorm-transactional would lead the default manager back into the transaction.
      const runner = env.dataSource.createQueryRunner();
      try {
        return await work(runner.manager);
      } finally {
        await Promise.all([runner.release(), apart.commit()]);
      }
    });
  }

  private connect(): TaskConnection {
    if (this.ended) throw createAttemptEndedError();
    if (this.connection) return this.connection;
    const { configuredIsolation, watchdog } = this.env;
    const isolation = this.spec.isolation ?? configuredIsolation;
    const { id, claim } = this.spec.claims[0]!;
    const tag = tagOf({ worker: this.spec.worker, id, claim });
    this.connection = new TaskConnection(this.env, tag, isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : 'BEGIN');
    watchdog.watch(this.connection);
    return this.connection;
  }

  private refuseTransactionControl(sql: string): void {
    const keyword = findTransactionControl(sql);
    if (keyword === undefined) return;
    throw this.doom(
      misuse(
        `A handler may not send ${keyword}: its transaction commits when it returns. Use dataSource.transaction() for a savepoint, task.outsideTransaction(), or transactional: false.`,
      ),
    );
  }

  private assertFinished(): void {
    if (this.ended) throw createAttemptEndedError();
    if (this.doomed) throw this.doomed;
    if (!this.root.lock.hasFreePermit)
      throw misuse('The handler returned while its database work was still running. Await it.');
    if (this.ownSavepoints?.manualIsOpen) {
      throw misuse("The handler returned with a query runner's transaction open. Commit it or roll it back.");
    }
    // A syntax error in the first statement stops the BEGIN that was sent with it too.
    if (this.connection && !this.connection.inTransaction) throw this.swallowed();
  }

  private explainFailedCommit(error: unknown): unknown {
    return getSqlState(error) === TRANSACTION_IS_ABORTED ? this.swallowed() : error;
  }

  private swallowed(): TaskQueueError {
    return new TaskQueueError(
      'TRANSACTION_ABORTED',
      `The handler went on after an SQL error that aborted its transaction: ${describeError(this.lastError).error}. Rethrow it, or wrap the statement in dataSource.transaction().`,
      { cause: this.lastError },
    );
  }

  private async abandon(): Promise<boolean> {
    const { connection } = this;
    if (!connection) return true;
    let confirmed = false;
    if (connection.inTransaction && !connection.busy && !connection.streamed) {
      const rollback = connection.query({ text: 'ROLLBACK' }).then(
        () => (confirmed = true),
        () => false,
      );
      await waitAtMost(ROLLBACK_MS, rollback);
    }
    this.env.watchdog.forget(connection);
    if (confirmed) connection.release();
    else connection.destroy(createAttemptEndedError(), false);
    if (confirmed && this.ownEvents) await this.ownEvents.announce('AfterTransactionRollback');
    return confirmed;
  }
}
