import type { Pool } from 'pg';
import { removeItem } from '../../../core/lists.js';
import { noop } from '../../../core/noop.js';
import { clonePool } from '../driver/clone-pool.js';
import type { SqlExecutor } from '../driver/sql-executor.js';
import { ConnectionBudget, type Waiter } from './connection-budget.js';

const CONNECT_TIMEOUT_MS = 5_000;
const RECHECK_MS = 60_000;

/** How many more connections the server, the database and the role allow. */
const ROOM = `SELECT least(
    current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer - count(datid),
    (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
      - count(*) FILTER (WHERE datname = current_database()),
    (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)
      - count(*) FILTER (WHERE usename = session_user))
  FROM pg_stat_activity`;

/**
 * A few connections beside the app's pool, for business transactions that would otherwise wait. They make up for the
 * part of the pool that is left to requests: where commits are slow, the rate follows the number that are open.
 */
export class ExtraConnections extends ConnectionBudget {
  /** Room for the whole of the app's pool too, which would otherwise be the one that the server refuses. */
  private readonly roomNeeded: number;
  private usable = false;
  private checkAt = 0;
  /** Those who asked during a check. */
  private undecided: Waiter[] | undefined;

  constructor(
    appPool: Pool,
    count: number,
    private readonly session: SqlExecutor,
  ) {
    super(clonePool(appPool, { max: count, connectionTimeoutMillis: CONNECT_TIMEOUT_MS }), count);
    this.roomNeeded = count + appPool.options.max;
  }

  override request(waiter: Waiter): void {
    if (!this.undecided && performance.now() >= this.checkAt) void this.checkRoom();
    if (this.undecided) this.undecided.push(waiter);
    else if (this.usable) super.request(waiter);
  }

  override withdraw(waiter: Waiter): void {
    if (this.undecided) removeItem(this.undecided, waiter);
    super.withdraw(waiter);
  }

  /** The server may have no room for them. Handlers do without for a while. */
  refused(): void {
    this.decide(false);
  }

  close(): void {
    if (!this.pool.ending) void this.pool.end();
    this.decide(false);
  }

  private async checkRoom(): Promise<void> {
    const waiters: Waiter[] = (this.undecided = []);
    const rows = await this.session.queryRows(ROOM).catch(noop);
    this.undecided = undefined;
    this.decide(Number(rows?.[0]![0]) >= this.roomNeeded);
    for (const waiter of waiters) this.request(waiter);
  }

  private decide(usable: boolean): void {
    this.usable = usable && !this.pool.ending;
    this.checkAt = this.pool.ending ? Infinity : performance.now() + RECHECK_MS;
  }
}
