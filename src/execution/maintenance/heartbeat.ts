import type { BackgroundLoop } from '../../core/background-loop.js';
import type { HandlerSummary } from '../../core/store/worker.store.js';
import type { Handler } from '../../handlers/handler.js';
import { MAX_HEARTBEAT_INTERVAL_MS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import { getScheduleFingerprint } from './declared-schedules.js';

export interface HeartbeatHost {
  getRunningCount(): number;
  /** Another worker has revoked the lease. This worker is about to register under a new id. */
  onLeaseRevoked(): void;
  onHeartbeat(): void;
}

/** Renews the worker's lease. It has its own timer, because the tick may be less frequent than the lease requires. */
export class Heartbeat {
  private readonly loop: BackgroundLoop;
  private timer: NodeJS.Timeout | undefined;
  private isRegistered = false;
  private lastSuccessAt = -Infinity;
  private healthySince = Infinity;

  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly host: HeartbeatHost,
  ) {
    this.loop = dependencies.loops.createLoop(() => this.sendHeartbeat());
  }

  /** For how long heartbeats have succeeded without a gap. Any live worker could have sent one during that time. */
  get healthyDurationMs(): number {
    const now = performance.now();
    return this.isHealthy(now) ? now - this.healthySince : 0;
  }

  async start(): Promise<void> {
    await this.register();
    this.recordSuccess();
    const intervalMs = Math.min(MAX_HEARTBEAT_INTERVAL_MS, this.dependencies.settings.leaseMs / 4);
    this.timer = setInterval(() => this.loop.requestRun(), intervalMs);
  }

  stop(): Promise<void> {
    clearInterval(this.timer);
    return this.loop.stop();
  }

  private async sendHeartbeat(): Promise<void> {
    const { store, identity, loops } = this.dependencies;
    try {
      if (this.isRegistered && !(await store.worker.heartbeat(identity.id, this.host.getRunningCount()))) {
        this.host.onLeaseRevoked();
        identity.renew();
        this.isRegistered = false;
      }
      if (!this.isRegistered) await this.register();
    } catch (error) {
      this.lastSuccessAt = -Infinity;
      // The error is not rethrown, because the loop's backoff could outlast a short lease once the store is back.
      return loops.recordFailure(this, error);
    }
    loops.recordSuccess(this);
    this.recordSuccess();
    this.host.onHeartbeat();
  }

  private async register(): Promise<void> {
    const { identity, settings, store, typeStates } = this.dependencies;
    const { leaseMs, concurrency } = settings;
    const handlers = Array.from(typeStates.values(), ({ handler }) => summarizeHandler(handler));
    await store.worker.register({ id: identity.id, leaseMs, concurrency, handlers });
    this.isRegistered = true;
  }

  private recordSuccess(): void {
    const now = performance.now();
    if (!this.isHealthy(now)) this.healthySince = now;
    this.lastSuccessAt = now;
  }

  /** A gap of more than 60% of the lease, which is over two heartbeat intervals, ends a healthy period. */
  private isHealthy(now: number): boolean {
    return now - this.lastSuccessAt < 0.6 * this.dependencies.settings.leaseMs;
  }
}

function summarizeHandler(handler: Handler): HandlerSummary {
  const { type, onCrash, onError, ordered, globalConcurrency, rateLimit } = handler;
  const schedule = handler.schedule && getScheduleFingerprint(handler.schedule);
  return { type, onCrash, onError, ordered, globalConcurrency, rateLimit, schedule };
}
