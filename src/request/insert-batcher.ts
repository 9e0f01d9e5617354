import type { Enqueued, NewTask, RequestStore } from '../core/store/request.store.js';

interface PendingInsert {
  task: NewTask;
  resolve(result: Enqueued | Promise<Enqueued>): void;
  reject(error: unknown): void;
}

const MAX_BATCH_SIZE = 1_000;
const MAX_BATCH_BYTES = 8 * 1024 * 1024;
const MAX_IN_FLIGHT_BATCHES = 2;

/** Coalesces concurrent enqueues into one statement and one commit. It never delays a task to wait for more. */
export class InsertBatcher {
  private readonly pending: PendingInsert[] = [];
  private readonly inFlight = new Set<Promise<void>>();
  private isSendScheduled = false;

  constructor(
    private readonly store: RequestStore,
    private readonly insertSingle: (task: NewTask) => Promise<Enqueued>,
  ) {}

  add(task: NewTask): Promise<Enqueued> {
    return new Promise((resolve, reject) => {
      this.pending.push({ task, resolve, reject });
      this.scheduleSend();
    });
  }

  /** Resolves when no insert is pending or in flight. */
  async flush(): Promise<void> {
    this.sendBatches();
    while (this.inFlight.size > 0) {
      await Promise.all(this.inFlight);
      this.sendBatches();
    }
  }

  /** Sends after the queued promise callbacks have run, so that the enqueues that they make join the batch. */
  private scheduleSend(): void {
    if (this.isSendScheduled) return;
    this.isSendScheduled = true;
    process.nextTick(() => {
      this.isSendScheduled = false;
      this.sendBatches();
    });
  }

  private sendBatches(): void {
    while (this.pending.length > 0 && this.inFlight.size < MAX_IN_FLIGHT_BATCHES) {
      const statement = this.insertBatch(this.takeBatch()).then(() => {
        this.inFlight.delete(statement);
        if (this.pending.length > 0) this.scheduleSend();
      });
      this.inFlight.add(statement);
    }
  }

  private takeBatch(): PendingInsert[] {
    let count = 0;
    for (let bytes = 0; count < this.pending.length && count < MAX_BATCH_SIZE && bytes < MAX_BATCH_BYTES; count++) {
      bytes += this.pending[count]!.task.payload.length;
    }
    return this.pending.splice(0, count);
  }

  private async insertBatch(batch: PendingInsert[]): Promise<void> {
    try {
      const results = await this.store.insertCoalesced(batch.map(({ task }) => task));
      for (const [index, entry] of batch.entries()) {
        entry.resolve(results[index] ?? this.insertSingle(entry.task));
      }
    } catch (error) {
      for (const entry of batch) entry.reject(error);
    }
  }
}
