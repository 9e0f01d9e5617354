import type { Pool, PoolClient } from 'pg';
import { removeItem } from '../../../core/lists.js';

export interface Waiter {
  /** It has a share, and the connection that the last holder left if that could be handed straight on. */
  admit(budget: ConnectionBudget, handedOn: PoolClient | undefined): void;
}

/** How many of a pool's connections handlers may hold at once. The rest of the app's stay free for requests. */
export class ConnectionBudget {
  private readonly waiters: Waiter[] = [];

  constructor(
    readonly pool: Pool,
    private free: number,
  ) {}

  /** Admits `waiter` when it has a share, which may be at once. */
  request(waiter: Waiter): void {
    if (this.free === 0) {
      this.waiters.push(waiter);
    } else {
      this.free--;
      waiter.admit(this, undefined);
    }
  }

  withdraw(waiter: Waiter): void {
    removeItem(this.waiters, waiter);
  }

  /** Who would be handed a connection after `ahead` others. That goes past the pool, so never while the app waits there. */
  heir(ahead: number): Waiter | undefined {
    return this.pool.waitingCount === 0 ? this.waiters[ahead] : undefined;
  }

  /** Gives a share back, with its connection if that is healthy. */
  release(client?: PoolClient): void {
    const handOn = this.heir(0) !== undefined;
    const next = this.waiters.shift();
    if (!handOn) client?.release();
    if (next) next.admit(this, handOn ? client : undefined);
    else this.free++;
  }
}
