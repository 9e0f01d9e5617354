import type { BackgroundLoop } from '../../core/background-loop.js';
import { FinishedParentQueue } from '../../core/finished-parent-queue.js';
import type { WorkerDependencies } from '../worker-dependencies.js';

/** Releases or cancels the blocked tasks whose dependencies have finished. */
export class DependencyResolver {
  readonly loop: BackgroundLoop;
  /** The number of batches that released or cancelled a task. */
  changeCount = 0;
  private readonly finishedParents = new FinishedParentQueue();
  private sweepRequested = true;

  constructor(private readonly dependencies: WorkerDependencies) {
    this.loop = dependencies.loops.createLoop(() => this.resolveBatch());
  }

  addFinishedParents(ids: string[]): void {
    this.finishedParents.add(ids);
    this.loop.requestRun();
  }

  /** Makes the next batch also sweep for parents whose end was missed, as when their worker crashed after settling. */
  requestSweep(): void {
    this.sweepRequested = true;
  }

  private async resolveBatch(): Promise<void> {
    const { store, events } = this.dependencies;
    const sweep = this.sweepRequested;
    this.sweepRequested = false;
    const { cancelledIds, hasReleasedTasks, hasMore } = await this.finishedParents.resolveBatch((parentIds) =>
      store.maintenance.resolveDependents(parentIds, sweep),
    );
    if (hasReleasedTasks || cancelledIds.length > 0) this.changeCount++;
    for (const id of cancelledIds) events.emit('cancelled', { id });
    if (hasMore) this.loop.requestRun();
  }
}
