import type { Dispatcher } from '../run/dispatcher.js';
import type { TaskTypeState } from '../task-type-state.js';
import { BUDGET_EPSILON } from '../tuning.js';

/** Computes how many tasks a worker may claim, from what its dispatcher is running and has buffered. */
export class Capacity {
  /** A decaying maximum of the sizes of recent claims. */
  private recentClaimSize = 0;
  private knownTimeoutCount = 0;

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly concurrency: number,
  ) {}

  /** Returns the slots that are free over the prefetch window, or 0 if the claim would be too small to be efficient. */
  getFreeCapacity(): number {
    const { dispatcher, concurrency } = this;
    if (!dispatcher.isAccepting) return 0;
    let bufferedCost = 0;
    for (const { size, typeState } of dispatcher.nonEmptyBuffers) bufferedCost += size * typeState.estimator.cost;
    const freeCapacity = concurrency - dispatcher.running.getLoad() - bufferedCost;
    return dispatcher.running.size < concurrency || freeCapacity >= bufferedCost ? freeCapacity : 0;
  }

  /** Returns the most tasks of one type to claim, given the handler's own `concurrency`. */
  getClaimLimit(typeState: TaskTypeState): number {
    const { running } = this.dispatcher;
    const { slotCount, estimator } = typeState;
    const maxClaimSize = estimator.getMaxClaimSize(this.getRecentClaimSize());
    if (slotCount === this.concurrency) return maxClaimSize;
    const bufferedCount = this.dispatcher.getBuffer(typeState).size;
    const count =
      Math.floor((slotCount - running.getLoad(typeState)) / estimator.cost + BUDGET_EPSILON) - bufferedCount;
    return running.count(typeState) < slotCount || count >= bufferedCount ? Math.min(count, maxClaimSize) : 0;
  }

  /** Returns how many tasks of one type could start within the prefetch window, in any number of claims. */
  getStartableCount({ slotCount, estimator }: TaskTypeState): number {
    return Math.floor((Math.min(slotCount, this.getFreeCapacity()) + BUDGET_EPSILON) / estimator.cost);
  }

  /** Returns the size of a claim that takes only tasks of one type. */
  getClaimableCount(typeState: TaskTypeState): number {
    return Math.min(this.getClaimLimit(typeState), this.getStartableCount(typeState));
  }

  recordClaimSize(taskCount: number): void {
    this.recentClaimSize = Math.max(taskCount, 0.9 * this.getRecentClaimSize());
  }

  /** Claims grow from the smallest size again after prefetched tasks have timed out. */
  private getRecentClaimSize(): number {
    if (this.knownTimeoutCount !== this.dispatcher.prefetchTimeoutCount) {
      this.knownTimeoutCount = this.dispatcher.prefetchTimeoutCount;
      this.recentClaimSize = 0;
    }
    return this.recentClaimSize;
  }
}
