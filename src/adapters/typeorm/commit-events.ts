import type { Environment } from './environment.js';
import type { TaskRunner } from './transaction-types.js';

/** Holds TypeORM subscribers' commit events, for each runner that wrote, until the business transaction ends. */
export class CommitEvents {
  /** True while subscribers hear of the end. They may then use their runner, on a connection of its own. */
  announcing = false;
  private readonly runners = new Set<TaskRunner>();

  constructor(private readonly env: Environment) {}

  get size(): number {
    return this.runners.size;
  }

  enlist(runner: TaskRunner): void {
    this.runners.add(runner);
  }

  async beforeCommit(): Promise<void> {
    for (const runner of this.runners) await runner.broadcaster.broadcast('BeforeTransactionCommit');
  }

  /** A savepoint was rolled back, with the work of all but the first `kept` runners. */
  async rolledBackTo(kept: number): Promise<void> {
    for (const runner of [...this.runners].slice(kept)) {
      this.runners.delete(runner);
      await runner.broadcaster.broadcast('AfterTransactionRollback');
    }
  }

  /** The outcome stands whatever a subscriber does. */
  async announce(event: 'AfterTransactionCommit' | 'AfterTransactionRollback'): Promise<void> {
    this.announcing = true;
    for (const runner of this.runners) {
      this.runners.delete(runner);
      runner.reopen();
      try {
        await this.env.running.run(undefined, () => runner.broadcaster.broadcast(event));
      } catch (error) {
        this.env.dataSource.logger.log('warn', `A subscriber's ${event} failed: ${String(error)}`);
      }
      await runner.release();
    }
    this.announcing = false;
  }
}
