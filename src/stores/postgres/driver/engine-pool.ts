import type { Client, Pool, PoolClient } from 'pg';
import { createQueueClosedError, TaskQueueError } from '../../../core/errors.js';
import { noop } from '../../../core/noop.js';
import type { Isolation } from '../../../core/store/task-transaction.js';
import { clonePool } from './clone-pool.js';
import { isStatementError } from './errors.js';
import { executePipelined, type PipelinedQuery } from './pipelined-query.js';
import type { Statement } from './prepared-statements.js';
import { queryTextRows, type Row, type SqlExecutor } from './sql-executor.js';

/** Closes the socket without the termination handshake, which would hang if the peer is unresponsive. */
export function destroySocket(client: PoolClient, reason?: Error): void {
  (client as unknown as Client).connection.stream.destroy(reason);
}

export function createTimeoutError(timeoutMs: number): TaskQueueError {
  return new TaskQueueError('STORE_TIMEOUT', `PostgreSQL sent no response within ${timeoutMs} ms.`);
}

export interface EnginePoolOptions {
  size: number;
  /** The timeout for connecting, and the default timeout of a statement. */
  timeoutMs: number;
  /** Runs on each new connection before its first statement. The connection then stays open while idle. */
  onConnect?: (client: PoolClient) => Promise<void>;
}

/**
 * The queue's own connections, with the settings of the app's pool. Handlers and requests therefore cannot starve the
 * engine of connections, and the engine uses none of theirs.
 */
export class EnginePool implements SqlExecutor {
  /** The SQL functions need a new snapshot for each statement, so a stricter default isolation must be overridden. */
  private forceReadCommitted = false;
  /** No pooler is in between, so each connection has its own backend and can keep prepared statements. */
  isDirectConnection = false;
  private pool: Pool | undefined;
  private isClosed = false;
  private readonly initializedClients = new WeakSet<PoolClient>();
  private readonly clients = new Set<PoolClient>();

  constructor(
    private readonly appPool: Pool,
    private readonly options: EnginePoolOptions,
  ) {}

  queryRows(text: string, values?: unknown[]): Promise<Row[]> {
    return this.execute({ text, values });
  }

  async execute(statement: Statement, timeoutMs: number = this.options.timeoutMs): Promise<Row[]> {
    if (this.isClosed) throw createQueueClosedError();
    const pool = (this.pool ??= this.createPool());
    const client = await pool.connect();
    const timer = setTimeout(() => {
      destroySocket(client, createTimeoutError(timeoutMs));
      // The idle connections have probably failed for the same reason, so they are discarded too.
      this.discardPool(pool);
    }, timeoutMs);
    try {
      if (this.options.onConnect && !this.initializedClients.has(client)) {
        await this.options.onConnect(client);
        this.initializedClients.add(client);
      }
      const rows = await (this.forceReadCommitted
        ? this.executeReadCommitted(client, statement)
        : this.executeOnClient(client, statement));
      client.release();
      return rows;
    } catch (error) {
      client.release(this.forceReadCommitted || !isStatementError(error));
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  /**
   * Adapts the pool to the server. A connection is direct if its process id is that of a client backend: a pooler
   * issues its own ids, and PGlite has one standalone backend for all connections.
   */
  async configure(serverIsolation: Isolation): Promise<void> {
    this.forceReadCommitted = serverIsolation !== 'READ COMMITTED';
    const [row] = await this.queryRows(
      `SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid() AND backend_type = 'client backend'`,
    );
    this.isDirectConnection = [...this.clients].some(
      (client) => String((client as { processID?: number }).processID) === row?.[0],
    );
  }

  /** `client` may belong to this pool or to the app's. */
  executeOnClient(
    client: PoolClient,
    statement: Statement,
    checkBeforeSend?: PipelinedQuery['checkBeforeSend'],
  ): Promise<Row[]> {
    return new Promise((resolve, reject) => {
      executePipelined(
        client,
        { statement, isDirectConnection: this.isDirectConnection, checkBeforeSend },
        (error, rows) => (error ? reject(error) : resolve(rows)),
      );
    });
  }

  /** Runs a statement on the app's pool, at READ COMMITTED and without a timeout. */
  async queryAppPool(text: string, values?: unknown[]): Promise<Row[]> {
    if (!this.forceReadCommitted) return queryTextRows(this.appPool, text, values);
    const client = (await this.appPool.connect()).on('error', noop);
    let hasFailed = true;
    try {
      const rows = await this.executeReadCommitted(client, { text, values });
      hasFailed = false;
      return rows;
    } finally {
      client.off('error', noop).release(hasFailed);
    }
  }

  /** Returns an executor that uses this pool with another statement timeout. */
  withTimeout(timeoutMs: number): SqlExecutor {
    return { queryRows: (text, values) => this.execute({ text, values }, timeoutMs) };
  }

  /** Statements that are still in flight fail. */
  async close(): Promise<void> {
    this.isClosed = true;
    const pool = this.pool;
    this.pool = undefined;
    void pool?.end();
    await new Promise(setImmediate);
    for (const client of this.clients) destroySocket(client);
  }

  /** The idle timeout releases the statement's locks if this process freezes before it sends the COMMIT. */
  private async executeReadCommitted(client: PoolClient, statement: Statement): Promise<Row[]> {
    const idleTimeoutMs = Math.ceil(this.options.timeoutMs);
    await client.query(
      `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = ${idleTimeoutMs}`,
    );
    const rows = await this.executeOnClient(client, statement);
    await client.query('COMMIT');
    return rows;
  }

  private discardPool(pool: Pool): void {
    if (this.pool !== pool) return;
    this.pool = undefined;
    void pool.end();
  }

  private createPool(): Pool {
    const { size, timeoutMs, onConnect } = this.options;
    const overrides = { max: size, connectionTimeoutMillis: timeoutMs, ...(onConnect && { idleTimeoutMillis: 0 }) };
    return clonePool(this.appPool, overrides).on('connect', (client) => {
      this.clients.add(client);
      client.once('end', () => this.clients.delete(client));
    });
  }
}
