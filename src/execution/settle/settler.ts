import type { BackgroundLoop } from '../../core/background-loop.js';
import { DeadlineTimer } from '../../core/deadline-timer.js';
import { splitInHalves } from '../../core/lists.js';
import type { PendingSettlement } from '../../core/retry-policy.js';
import type { Claim } from '../../core/store/claim.js';
import type { ClaimedTask, SettleStatus } from '../../core/store/worker.store.js';
import { LINGER_MS, SETTLE_BATCH_BYTES, SETTLE_BATCH_SIZE, SETTLE_RETRY_MS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import { emitSettledEvent } from './settled-events.js';

export interface SettlerListener {
  /** The store has ended one claim, which no longer counts against the limits of its type. */
  onClaimEnded(task: ClaimedTask, isCompleted: boolean): void;
  onCapacityFreed(): void;
  /** Some blocked task may depend on one of `ids`. */
  onParentsFinished(ids: string[]): void;
  onTaskDelayed(delayMs: number): void;
}

/** Transaction 3. Writes settlements in batches, and retries each until the store has applied it or it is stale. */
export class Settler {
  /** The number of settlements that the store has not confirmed. */
  pendingCount = 0;
  private readonly queued: PendingSettlement[] = [];
  private inFlight: PendingSettlement[] = [];
  /** Batches that were locked or failed. They are retried apart from new settlements, so that they delay none. */
  private readonly retryBatches: PendingSettlement[][] = [];
  private retryAt = 0;
  private readonly loop: BackgroundLoop;
  private readonly timer = new DeadlineTimer(() => this.loop.requestRun());

  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly listener: SettlerListener,
  ) {
    this.loop = dependencies.loops.createLoop(() => this.flush());
  }

  get ownedClaims(): Claim[] {
    return [this.queued, this.inFlight, ...this.retryBatches].flat();
  }

  /** If `canLinger` is true, the settlement is buffered for up to `LINGER_MS` to increase the batch size. */
  add(settlement: PendingSettlement, canLinger = false): void {
    if (settlement.delayMs) settlement.delayMs += this.dependencies.clock.offsetMs;
    // The payload is dropped now, because it would be promoted to the old generation while the settlement waits.
    settlement.task.payload = undefined;
    this.pendingCount++;
    if (this.queued.push(settlement) >= SETTLE_BATCH_SIZE || !canLinger) this.loop.requestRun();
    else if (this.queued.length === 1) this.timer.setIn(LINGER_MS);
  }

  stop(): void {
    this.timer.stop();
  }

  private async flush(): Promise<void> {
    const { queued, retryBatches } = this;
    if (queued.length > 0) {
      const batch = this.takeBatch();
      if (queued.length > 0) this.loop.requestRun();
      await this.sendBatch(batch);
    }
    if (performance.now() >= this.retryAt) {
      for (let count = retryBatches.length; count > 0; count--) {
        if (!(await this.sendBatch(retryBatches.shift()!))) break;
      }
    }
    if (retryBatches.length > 0) this.timer.setAt(this.retryAt);
    else this.dependencies.loops.recordSuccess(this);
  }

  private takeBatch(): PendingSettlement[] {
    const maxCount = Math.min(this.queued.length, SETTLE_BATCH_SIZE);
    let count = 0;
    for (let bytes = 0; count < maxCount && bytes < SETTLE_BATCH_BYTES; count++) {
      const { result, progress, attempt } = this.queued[count]!;
      bytes += (result?.length ?? 0) + (progress?.length ?? 0) + (attempt?.stack?.length ?? 0);
    }
    return this.queued.splice(0, count);
  }

  /** Returns false if the store failed. */
  private async sendBatch(batch: PendingSettlement[]): Promise<boolean> {
    const { store, loops } = this.dependencies;
    this.inFlight = batch;
    const report = await store.worker.settle(batch).catch((error: unknown) => loops.recordFailure(this, error));
    this.inFlight = [];
    if (!report) {
      // The batch is bisected, in case the store rejects only one of its settlements.
      for (const half of splitInHalves(batch)) this.scheduleRetry(half);
      return false;
    }

    const locked: PendingSettlement[] = [];
    for (let index = 0; index < batch.length; index++) {
      const status = report.statuses[index]!;
      if (status === 'locked') locked.push(batch[index]!);
      else this.applyResult(batch[index]!, status);
    }
    this.scheduleRetry(locked);
    if (report.hasDependents) this.listener.onParentsFinished(batch.map(({ id }) => id));
    this.listener.onCapacityFreed();
    return true;
  }

  private scheduleRetry(batch: PendingSettlement[]): void {
    if (batch.length === 0) return;
    this.retryBatches.push(batch);
    if (this.retryAt <= performance.now()) this.retryAt = performance.now() + SETTLE_RETRY_MS;
  }

  private applyResult(settlement: PendingSettlement, status: SettleStatus): void {
    const { typeStates, clock, events } = this.dependencies;
    const { task } = settlement;
    const isCompleted = status === 'committed' || (status === 'applied' && settlement.status === 'COMPLETED');
    const delayMs = settlement.delayMs ? settlement.delayMs - clock.offsetMs : 0;
    this.pendingCount--;
    // A rescued task was claimed by another worker, and may be of a type that this one does not handle.
    if (settlement.attempt?.outcome !== 'crashed') typeStates.get(task.type)!.recordSettled();
    this.listener.onClaimEnded(task, isCompleted);
    settlement.onSettled?.(status);
    if (status === 'applied' && settlement.delayMs) this.listener.onTaskDelayed(delayMs);
    if (status !== 'stale') emitSettledEvent(events, settlement, isCompleted, delayMs);
  }
}
