import { setTimeout as sleep } from 'node:timers/promises';
import type { BackgroundLoop } from '../../core/background-loop.js';
import { MAX_PRUNE_INTERVAL_MS, MAX_PRUNE_PAUSE_MS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';

/** Deletes expired data in batches, with a pause between them that leaves the database to other work. */
export class Pruner {
  readonly loop: BackgroundLoop;
  private readonly intervalMs: number;
  private nextPruneAt = 0;

  constructor(private readonly dependencies: WorkerDependencies) {
    this.loop = dependencies.loops.createLoop(() => this.pruneBatch());
    const shortestRetentionMs = Math.min(...Object.values(dependencies.settings.retentionMs));
    this.intervalMs = Math.min(MAX_PRUNE_INTERVAL_MS, shortestRetentionMs / 10);
  }

  tick(): void {
    if (performance.now() >= this.nextPruneAt) this.loop.requestRun();
  }

  private async pruneBatch(): Promise<void> {
    const { store, settings } = this.dependencies;
    const startedAt = performance.now();
    this.nextPruneAt = startedAt + this.intervalMs;
    if (!(await store.maintenance.prune(settings.retentionMs))) return;
    await sleep(Math.min(MAX_PRUNE_PAUSE_MS, (performance.now() - startedAt) / 2), undefined, { ref: false });
    this.loop.requestRun();
  }
}
