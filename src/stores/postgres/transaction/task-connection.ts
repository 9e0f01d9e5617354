import type { PoolClient, QueryConfig, QueryResult, Submittable } from 'pg';
import { createAttemptEndedError } from '../../../core/errors.js';
import { destroySocket, type EnginePool } from '../driver/engine-pool.js';
import { isSessionEnd, isStatementError, isTransactionTimeout } from '../driver/errors.js';
import { executePipelined } from '../driver/pipelined-query.js';
import type { Statement } from '../driver/prepared-statements.js';
import type { ConnectionBudget, Waiter } from './connection-budget.js';
import { cursorOf } from './cursor.js';
import type { ExtraConnections } from './extra-connections.js';
import { beginWith, createQuery } from './first-statement.js';

/** The state that all `TaskConnection`s of one store share. */
export interface ConnectionSources {
  readonly engine: Pick<EnginePool, 'isDirectConnection'>;
  readonly budget: ConnectionBudget;
  /** Absent when `maxConnections` is set. */
  readonly extra: ExtraConnections | undefined;
  /** The number of commits in flight that will begin the transaction of a waiting task. */
  chains: number;
}

/** After these, and after several statements in one, the transaction may be of another kind than its BEGIN made. */
const MAY_SET_MODE = new Set(['SET', 'RESET', undefined]);

/**
 * One attempt's hold on a connection, from its first statement to its end. Once released or destroyed it refuses
 * everything: it never takes another connection, on which a statement would commit by itself. The caller sends one
 * statement at a time.
 */
export class TaskConnection implements Waiter {
  /** The server has confirmed that the transaction has begun. */
  inTransaction = false;
  /** Why the connection is gone, or could not be had. */
  failure: Error | undefined;
  /** It went through no fault of the handler's. */
  lost = false;
  /** A stream may still have the connection. */
  streamed = false;
  /** Counts statements as they start and as they end, so it is odd while one is under way. */
  steps = 0;
  private client: PoolClient | undefined;
  /** The budget that it has a share of. */
  private share: ConnectionBudget | undefined;
  private over = false;
  private asBegun = true;
  private waiting: { since: number; resolve(client: PoolClient): void; reject(error: Error): void } | undefined;
  private readonly onError = (error: Error): void => this.destroy(error, !isTransactionTimeout(error));

  constructor(
    private readonly env: ConnectionSources,
    readonly tag: string,
    private readonly begin: string,
  ) {}

  get busy(): boolean {
    return this.steps % 2 === 1;
  }

  async query(config: QueryConfig): Promise<QueryResult> {
    const client = this.client ?? (await this.acquire());
    return new Promise((resolve, reject) => {
      if (this.over) return reject(this.refusal());
      const query = createQuery(client, this.tag, config, (error, result) => {
        this.answered(error);
        this.asBegun &&= !error && !MAY_SET_MODE.has(result.command);
        if (error) reject(error);
        else resolve(result);
      });
      if (!this.inTransaction) {
        beginWith(query, this.tag, this.begin, this.env.engine.isDirectConnection, () => (this.inTransaction = true));
      }
      this.steps++;
      client.query(query);
    });
  }

  /**
   * Commits, unless `last` fails, and releases the connection. If a task waits for a transaction of the same kind, the
   * COMMIT begins it. That task sends nothing until the server has answered.
   */
  commit(last: Statement): Promise<void> {
    const { env } = this;
    return new Promise((resolve, reject) => {
      if (!this.client) return reject(this.refusal());
      const sentAt = performance.now();
      const { isDirectConnection: direct } = env.engine;
      const chains = direct && this.asBegun && !this.streamed && this.heir(env.chains, sentAt) !== undefined;
      const followedBy = this.tag + (chains ? 'COMMIT AND CHAIN' : 'COMMIT');
      if (chains) env.chains++;
      this.steps++;
      executePipelined(this.client, { statement: last, isDirectConnection: direct, followedBy }, (error) => {
        if (chains) env.chains--;
        this.answered(error);
        if (error) reject(error);
        else resolve(chains ? this.passOn(sentAt) : this.release());
      });
    });
  }

  /** For a stream such as COPY's, which has the connection until it is closed. */
  async submit(stream: Submittable): Promise<void> {
    await this.query({ text: 'SELECT' });
    const cursor = cursorOf(stream);
    cursor.text = this.tag + cursor.text;
    if (!this.client) throw this.refusal();
    this.streamed = true;
    this.client.query(stream);
  }

  /** The transaction has ended cleanly, so the connection can be used again. */
  release(): void {
    const client = this.detach();
    client?.off('error', this.onError);
    this.giveShareBack(client);
  }

  /** For a connection whose state is in doubt. The server rolls back when it notices. */
  destroy(reason: Error, lost: boolean): void {
    if (this.over) return;
    this.failure = reason;
    this.lost = lost;
    const client = this.detach();
    if (client) {
      destroySocket(client, reason);
      client.release(true);
    }
    this.giveShareBack();
  }

  admit(from: ConnectionBudget, handedOn: PoolClient | undefined): void {
    const { budget, extra } = this.env;
    (from === budget ? extra : budget)?.withdraw(this);
    this.share = from;
    if (handedOn) return this.attach(handedOn);
    // A handshake counts as a statement, so that the watchdog ends one that hangs. A wait in the pool's queue does not.
    const { pool } = from;
    const steps = Number(pool.idleCount === 0 && pool.totalCount < pool.options.max);
    this.steps += steps;
    // Not the promise: the server's goodbye may be in the same packet as its greeting, and is emitted before a `then`.
    pool.connect((error, client) => {
      this.steps += steps;
      if (error) this.failedToConnect(error);
      else this.attach(client!);
    });
  }

  /** Waits at both budgets, and takes the first share that it gets. */
  private acquire(): Promise<PoolClient> {
    return new Promise((resolve, reject) => {
      if (this.over) return reject(this.refusal());
      this.waiting = { since: performance.now(), resolve, reject };
      this.env.budget.request(this);
      if (!this.share && !this.over) this.env.extra?.request(this);
    });
  }

  private attach(client: PoolClient): void {
    if (this.over) return client.release();
    this.client = client.on('error', this.onError);
    this.waiting!.resolve(client);
    this.waiting = undefined;
  }

  private failedToConnect(error: Error): void {
    const { budget, extra } = this.env;
    if (this.over || this.share !== extra) return this.onError(error);
    extra!.refused();
    this.giveShareBack();
    budget.request(this);
  }

  /** One that began to wait after `time` could see a `now()` from before its start. */
  private heir(ahead: number, time: number): TaskConnection | undefined {
    const heir = this.share?.heir(ahead);
    return heir instanceof TaskConnection && heir.begin === this.begin && heir.waiting!.since <= time
      ? heir
      : undefined;
  }

  /** Hands on the transaction that the COMMIT began, or ends it if nobody wants it any more. */
  private passOn(sentAt: number): Promise<void> | void {
    const heir = this.heir(0, sentAt);
    if (heir) {
      heir.inTransaction = true;
      return this.release();
    }
    return this.query({ text: 'ROLLBACK' })
      .catch((error: Error) => this.destroy(error, false))
      .then(() => this.release());
  }

  private detach(): PoolClient | undefined {
    const { client, waiting } = this;
    this.client = undefined;
    this.waiting = undefined;
    this.over = true;
    if (waiting) {
      this.env.budget.withdraw(this);
      this.env.extra?.withdraw(this);
      waiting.reject(this.refusal());
    }
    return client;
  }

  private giveShareBack(client?: PoolClient): void {
    const { share } = this;
    this.share = undefined;
    share?.release(client);
  }

  private answered(error: Error | null): void {
    this.steps++;
    if (!error) return;
    // A socket's error has reached onError first, so one that is not the server's is pg refusing a value.
    if (isSessionEnd(error)) this.onError(error);
    else if (!isStatementError(error)) this.destroy(error, false);
  }

  private refusal(): Error {
    return this.failure ?? createAttemptEndedError();
  }
}
