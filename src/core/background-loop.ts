export interface LoopObserver {
  recordSuccess(loop: object): void;
  recordFailure(loop: object, error: unknown): void;
}

const MAX_RETRY_DELAY_MS = 1_000;

/**
 * Runs `work` after each `requestRun`, never concurrently, and retries it with backoff after a failure. Requests during
 * a run are coalesced into one more run. `work` runs in the async context of the constructor, not of the requester.
 */
export class BackgroundLoop {
  private runRequested = false;
  private isRunning = false;
  private isStopped = false;
  private resume: (() => void) | undefined;
  private cancelBackoff: (() => void) | undefined;
  private readonly finished: Promise<void>;

  constructor(
    private readonly work: () => Promise<void>,
    private readonly observer: LoopObserver,
  ) {
    this.finished = this.run();
  }

  get isIdle(): boolean {
    return this.isStopped || !(this.runRequested || this.isRunning);
  }

  requestRun(): void {
    this.runRequested = true;
    this.resume?.();
    this.resume = undefined;
  }

  /** Resolves when the current run has ended. */
  stop(): Promise<void> {
    this.isStopped = true;
    this.requestRun();
    this.cancelBackoff?.();
    return this.finished;
  }

  private async run(): Promise<void> {
    for (let failureCount = 0; ;) {
      if (!this.runRequested) await new Promise<void>((resolve) => (this.resume = resolve));
      if (this.isStopped) return;
      this.runRequested = false;
      this.isRunning = true;
      try {
        await this.work();
        this.isRunning = false;
        failureCount = 0;
        this.observer.recordSuccess(this);
      } catch (error) {
        this.isRunning = false;
        this.runRequested = true;
        if (this.isStopped) return;
        this.observer.recordFailure(this, error);
        await this.waitForRetry(Math.min(MAX_RETRY_DELAY_MS, 25 * 2 ** failureCount++));
      }
    }
  }

  private async waitForRetry(delayMs: number): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const timer = setTimeout(resolve, delayMs);
    this.cancelBackoff = resolve;
    await promise;
    clearTimeout(timer);
  }
}
