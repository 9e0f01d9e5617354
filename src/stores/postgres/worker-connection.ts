import type { Pool, PoolClient } from 'pg';
import { noop } from '../../core/noop.js';
import type { QueueNotification } from '../../core/notifier.js';
import type { StoreSettings } from '../../core/store/task.store.js';
import type { WorkerRegistration } from '../../core/store/worker.store.js';
import { EnginePool } from './driver/engine-pool.js';
import type { StoreContext } from './store-context.js';

/**
 * A worker's dedicated connection, which both renews the lease and receives notifications. If the connection drops,
 * the next heartbeat therefore restores the LISTEN too.
 */
export class WorkerConnection {
  private pool: EnginePool | undefined;

  constructor(
    private readonly db: StoreContext,
    private readonly appPool: Pool,
    private readonly settings: StoreSettings,
  ) {}

  listen(listener: (notification: QueueNotification) => void): () => Promise<void> {
    const unsubscribe = this.db.notifier.subscribe(listener);
    return () => {
      unsubscribe();
      return this.close();
    };
  }

  async register(worker: WorkerRegistration): Promise<void> {
    await this.getPool().queryRows(
      `INSERT INTO ${this.db.quotedSchema}.worker AS stored (id, started_at, seen_at, lease, concurrency, handlers)
      VALUES ($1, now(), now(), $2 * interval '1 millisecond', $3, $4)
      ON CONFLICT (id) DO UPDATE SET seen_at = now(), handlers = excluded.handlers WHERE NOT stored.retired`,
      [worker.id, worker.leaseMs, worker.concurrency, JSON.stringify(worker.handlers)],
    );
  }

  async sendHeartbeat(worker: string, runningCount: number): Promise<boolean> {
    const rows = await this.getPool().queryRows(
      `UPDATE ${this.db.quotedSchema}.worker SET seen_at = clock_timestamp(), running = $2 WHERE id = $1 AND NOT retired RETURNING 1`,
      [worker, runningCount],
    );
    return rows.length > 0;
  }

  async close(): Promise<void> {
    const { pool } = this;
    this.pool = undefined;
    await pool?.close();
  }

  private getPool(): EnginePool {
    return (this.pool ??= new EnginePool(this.appPool, {
      size: 1,
      timeoutMs: Math.min(60_000, Math.max(1_000, this.settings.leaseMs / 3)),
      onConnect: (client) => this.startListening(client),
    }));
  }

  private async startListening(client: PoolClient): Promise<void> {
    if (!this.settings.notify) return;
    const { notifier } = this.db;
    client.on('notification', ({ channel, payload = '' }) => {
      if (channel === notifier.channel) notifier.receive(payload);
    });
    // A pooler may reject LISTEN. The worker then relies on the tick.
    await client.query(`LISTEN "${notifier.channel}"`).catch(noop);
    notifier.deliver({ missed: true });
  }
}
