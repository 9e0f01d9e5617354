import type { ClaimedTask } from '../core/store/worker.store.js';
import type { Handler } from '../handlers/handler.js';
import {
  CLAIM_BYTES,
  CLAIM_GROWTH_FACTOR,
  DURATION_SAMPLE_COUNT,
  MAX_CLAIM_SIZE,
  PREFETCH_WINDOW_MS,
} from './tuning.js';

/** Returns the size of the largest payload to send with a claim of `taskCount` tasks. */
export const getInlineBytes = (taskCount: number): number => Math.ceil((4 * CLAIM_BYTES) / taskCount);

/** Estimates, from measured durations and payload sizes, how many tasks of one type a worker can start soon. */
export class PrefetchEstimator {
  /** The number of tasks in one call of the handler. */
  readonly callSize: number;
  /** A claim counts as a start under a rate limit, and a crash fails it under `onCrash: 'error'`. */
  private readonly canPrefetch: boolean;
  /** Undefined until a call has been measured, and for a type that must not be prefetched. */
  private expectedDurationMs: number | undefined;
  private averagePayloadBytes = 0;

  constructor(
    handler: Handler,
    private readonly slotCount: number,
  ) {
    this.callSize = handler.batch?.size ?? 1;
    this.canPrefetch = !handler.rateLimit && handler.onCrash === 'retry';
  }

  /** The fraction of a slot that one task occupies over the prefetch window. A call of unknown duration costs 1. */
  get cost(): number {
    const { expectedDurationMs = PREFETCH_WINDOW_MS } = this;
    return Math.min(1, Math.max(expectedDurationMs, 0.01) / PREFETCH_WINDOW_MS) / this.callSize;
  }

  get durationNearWindow(): boolean {
    const { expectedDurationMs = 0 } = this;
    return expectedDurationMs >= PREFETCH_WINDOW_MS / 2 && expectedDurationMs <= 2 * PREFETCH_WINDOW_MS;
  }

  /** Returns the most tasks to claim at once. `recentClaimSize` is about the size of the worker's recent claims. */
  getMaxClaimSize(recentClaimSize: number): number {
    const { slotCount, callSize } = this;
    const maxByBytes = CLAIM_BYTES / Math.max(1, this.averagePayloadBytes);
    const maxByGrowth = Math.max(slotCount * callSize, CLAIM_GROWTH_FACTOR * recentClaimSize);
    const prefetchSize = Math.min(MAX_CLAIM_SIZE, maxByBytes, maxByGrowth);
    return Math.floor(Math.max(prefetchSize, callSize, Math.min(MAX_CLAIM_SIZE, slotCount)));
  }

  /**
   * Returns the fraction of a slot that a running call occupies, which grows once the call outlasts its estimate.
   * A call that lasts about one window counts as 0 near its end, so that its slot is not idle during the next claim.
   */
  getLoad(elapsedMs: number): number {
    if (this.durationNearWindow && Math.abs(this.expectedDurationMs! - elapsedMs) < PREFETCH_WINDOW_MS) return 0;
    return Math.min(1, Math.max(this.cost * this.callSize, elapsedMs / PREFETCH_WINDOW_MS));
  }

  recordPayloadSizes(tasks: ClaimedTask[]): void {
    // A payload that was too large to come with its claim has an unknown size.
    const unknownBytes = Math.max(2 * this.averagePayloadBytes, CLAIM_BYTES / tasks.length);
    let totalBytes = 0;
    for (const { payload } of tasks) totalBytes += payload?.length ?? unknownBytes;
    this.averagePayloadBytes = totalBytes / tasks.length;
  }

  recordDuration(runMs: number): void {
    if (!this.canPrefetch) return;
    const { expectedDurationMs = runMs } = this;
    this.expectedDurationMs = expectedDurationMs + (runMs - expectedDurationMs) / DURATION_SAMPLE_COUNT;
  }

  /** Called when prefetched tasks could not start in time, which shows that the estimate was wrong. */
  resetDuration(): void {
    this.expectedDurationMs = undefined;
  }
}
