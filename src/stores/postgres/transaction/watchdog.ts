import { removeItem } from '../../../core/lists.js';
import { noop } from '../../../core/noop.js';
import { createTimeoutError } from '../driver/engine-pool.js';
import type { StoreContext } from '../store-context.js';
import { idleTags } from './tags.js';
import type { TaskConnection } from './task-connection.js';

/**
 * Finds business transactions on dead sockets. A handler's statement may rightly take minutes, so time alone cannot
 * tell: a connection is dead when it awaits a reply while the server, asked twice, runs no statement with its tag.
 */
export class Watchdog {
  private readonly watched: TaskConnection[] = [];
  private waiting = new Map<TaskConnection, number>();
  private doubted = new Map<TaskConnection, number>();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly db: StoreContext,
    private readonly intervalMs: number,
  ) {}

  watch(connection: TaskConnection): void {
    this.watched.push(connection);
    this.timer ??= setInterval(() => void this.check().catch(noop), this.intervalMs).unref();
  }

  forget(connection: TaskConnection): void {
    removeItem(this.watched, connection);
  }

  stop(): void {
    clearInterval(this.timer);
  }

  private async check(): Promise<void> {
    const stalled = [...this.waiting].filter(([connection, steps]) => connection.steps === steps);
    this.waiting = new Map(this.watched.filter(({ busy }) => busy).map((connection) => [connection, connection.steps]));
    if (stalled.length === 0) return;

    const idle = new Set(
      await idleTags(
        this.db,
        stalled.map(([{ tag }]) => tag),
      ),
    );
    const unanswered = stalled.filter(([connection, steps]) => connection.steps === steps && idle.has(connection.tag));
    for (const [connection, steps] of unanswered) {
      if (this.doubted.get(connection) === steps) connection.destroy(createTimeoutError(2 * this.intervalMs), true);
    }
    this.doubted = new Map(unanswered);
  }
}
