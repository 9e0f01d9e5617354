import { BackgroundLoop, type LoopObserver } from '../core/background-loop.js';
import type { EventBus } from '../core/events.js';
import type { ConditionWaiter } from './condition-waiter.js';

/** Owns a worker's background loops, and reports their overlapping failures as one outage. */
export class LoopSupervisor implements LoopObserver {
  private readonly loops: BackgroundLoop[] = [];
  private readonly failingParts = new Set<object>();
  private outageStartedAt = 0;

  constructor(
    private readonly events: EventBus,
    private readonly conditions: ConditionWaiter,
  ) {}

  createLoop(work: () => Promise<void>): BackgroundLoop {
    const loop = new BackgroundLoop(work, this);
    this.loops.push(loop);
    return loop;
  }

  stopAll(): void {
    for (const loop of this.loops) void loop.stop();
  }

  recordSuccess(part: object): void {
    if (this.failingParts.delete(part) && this.failingParts.size === 0) {
      this.events.emit('recovered', { downMs: Math.round(performance.now() - this.outageStartedAt) });
    }
    this.conditions.check();
  }

  recordFailure(part: object, error: unknown): void {
    if (this.failingParts.size === 0) {
      this.outageStartedAt = performance.now();
      this.events.emit('outage', { error });
    }
    this.failingParts.add(part);
    this.conditions.reportFailure(error);
  }
}
