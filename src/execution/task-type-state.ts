import type { ClaimedTask } from '../core/store/worker.store.js';
import type { Handler } from '../handlers/handler.js';
import { PrefetchEstimator } from './prefetch-estimator.js';

/** What one worker knows about one task type: whether the store may have tasks, and how many claims are open. */
export class TaskTypeState {
  mayHaveTasks = false;
  /** Incremented on each notification. `markDrained(wakeupCount)` is a no-op if it changed during the claim. */
  wakeupCount = 0;
  /** The number of claims that returned tasks. */
  claimCount = 0;
  /** The number of tasks that are claimed and not settled. */
  unsettledCount = 0;

  readonly estimator: PrefetchEstimator;
  /** The number of calls of the handler that this worker may run at once. */
  readonly slotCount: number;
  /** The type has limits that span all workers, so it is claimed through a `TypeLimiter`. */
  readonly hasLimits: boolean;
  /** The type has a limit for each group, so its groups are served round robin. */
  readonly hasGroupLimits: boolean;

  constructor(
    readonly handler: Handler,
    workerConcurrency: number,
  ) {
    const { ordered = false, globalConcurrency, rateLimit, concurrency = Infinity } = handler;
    this.slotCount = Math.min(workerConcurrency, concurrency);
    this.estimator = new PrefetchEstimator(handler, this.slotCount);
    this.hasLimits = Boolean(ordered || globalConcurrency || rateLimit);
    this.hasGroupLimits = ordered || globalConcurrency?.scope === 'group' || rateLimit?.scope === 'group';
  }

  /** More tasks are about to arrive although none may be buffered, because each is claimed just before it can start. */
  get expectsMoreTasks(): boolean {
    return this.mayHaveTasks && !this.hasLimits && this.estimator.durationNearWindow;
  }

  markReady(): void {
    this.mayHaveTasks = true;
    this.wakeupCount++;
  }

  /** Records that the store had no task left. `wakeupCount` is the value from before the query. */
  markDrained(wakeupCount: number): void {
    if (wakeupCount === this.wakeupCount) this.mayHaveTasks = false;
  }

  recordClaim(tasks: ClaimedTask[]): void {
    this.estimator.recordPayloadSizes(tasks);
    this.unsettledCount += tasks.length;
    this.claimCount++;
  }

  recordSettled(): void {
    this.unsettledCount--;
  }
}
