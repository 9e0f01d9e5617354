import type { Claim } from '../../core/store/claim.js';
import type { WorkerStore } from '../../core/store/worker.store.js';
import { PROGRESS_INTERVAL_MS } from '../tuning.js';

/** Throttles the writes of an attempt's progress. The settlement stores `latest`, so a failed write loses nothing. */
export class ProgressWriter {
  latest: string | undefined;
  private saved: string | undefined;
  private timer: NodeJS.Timeout | undefined;
  /** A write, or the pause after one, is in progress. */
  private isThrottled = false;
  private isStopped = false;

  constructor(
    private readonly store: WorkerStore,
    private readonly claim: Claim,
  ) {}

  report(json: string): void {
    this.latest = json;
    if (!this.isThrottled) void this.saveLatest();
  }

  stop(): void {
    this.isStopped = true;
    clearTimeout(this.timer);
  }

  private async saveLatest(): Promise<void> {
    const progress = this.latest;
    this.isThrottled = progress !== this.saved;
    if (!this.isThrottled) return;
    if (await this.store.updateClaimedTask(this.claim, { progress }).catch(() => false)) this.saved = progress;
    if (!this.isStopped) this.timer = setTimeout(() => void this.saveLatest(), PROGRESS_INTERVAL_MS);
  }
}
