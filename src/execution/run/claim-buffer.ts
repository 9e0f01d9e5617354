import { splitInHalves } from '../../core/lists.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import type { TaskTypeState } from '../task-type-state.js';
import { PREFETCH_TIMEOUT_MS, PREFETCH_WINDOW_MS } from '../tuning.js';
import { StarvedGroupTracker } from './starved-group-tracker.js';

/** The tasks of one claim. Times are on the `performance.now()` clock. */
interface BufferedBatch {
  tasks: ClaimedTask[];
  nextIndex: number;
  receivedAt: number;
  /** The tasks that have not started by this time are released. */
  expiresAt: number;
  /** This is half of a batch that failed. It runs in one call, with no other task added. */
  isBisected: boolean;
}

/** One type's claimed tasks that have not started, in the order of their claims. */
export class ClaimBuffer {
  size = 0;
  private batches: BufferedBatch[] = [];
  private readonly starvedGroups: StarvedGroupTracker | undefined;

  constructor(readonly typeState: TaskTypeState) {
    this.starvedGroups = typeState.hasGroupLimits ? new StarvedGroupTracker() : undefined;
  }

  get tasks(): ClaimedTask[] {
    return this.batches.flatMap(({ tasks, nextIndex }) => tasks.slice(nextIndex));
  }

  /** When the oldest tasks expire. The buffer must not be empty. */
  get expiresAt(): number {
    return this.batches[0]!.expiresAt;
  }

  /** Whether this buffer's next task has a higher priority than that of `other`, or the same and an earlier claim. */
  precedes(other: ClaimBuffer): boolean {
    const [a, b] = [this.batches[0]!, other.batches[0]!];
    return (a.tasks[a.nextIndex]!.priority - b.tasks[b.nextIndex]!.priority || b.receivedAt - a.receivedAt) > 0;
  }

  /**
   * Returns when a batch handler's next call may start. A batch that is not full waits for its `wait`, and for one more
   * prefetch window if the store may have more tasks.
   */
  getBatchStartTime(skipBatchWait: boolean): number {
    const { handler, mayHaveTasks } = this.typeState;
    const { isBisected, receivedAt, tasks } = this.batches[0]!;
    if (isBisected || this.size >= handler.batch!.size) return 0;
    // The wait counts from when the task was due, so a task that was released and claimed again does not wait twice.
    const waitedMs = Math.max(0, tasks[0]!.claimedAt - tasks[0]!.runAt);
    const waitMs = skipBatchWait ? 0 : Math.max(0, handler.batch!.waitMs - waitedMs);
    return receivedAt + waitMs + (mayHaveTasks && !handler.rateLimit ? PREFETCH_WINDOW_MS : 0);
  }

  /** Adds the tasks of one claim. None of them may start after `notAfter`, apart from a batch's `wait`. */
  add(tasks: ClaimedTask[], notAfter: number): void {
    const { rateLimit, batch } = this.typeState.handler;
    const receivedAt = performance.now();
    // Under a rate limit a claim has already used up a start, so an early release would cost the task a whole window.
    const timeoutMs = rateLimit ? Infinity : PREFETCH_TIMEOUT_MS;
    const expiresAt = Math.min(notAfter, receivedAt + timeoutMs) + (batch?.waitMs ?? 0);
    const ordered = this.starvedGroups?.orderTasks(tasks) ?? tasks;
    this.batches.push({ tasks: ordered, nextIndex: 0, receivedAt, expiresAt, isBisected: false });
    this.size += tasks.length;
  }

  /** Puts the two halves of a failed batch at the front, to find the task that made it fail. */
  bisectBatch(failedTasks: ClaimedTask[]): void {
    const half = { nextIndex: 0, receivedAt: 0, expiresAt: Infinity, isBisected: true };
    this.batches.unshift(...splitInHalves(failedTasks).map((tasks) => ({ tasks, ...half })));
    this.size += failedTasks.length;
  }

  /** Removes and returns the tasks for one call of the handler. */
  takeCall(): ClaimedTask[] {
    const first = this.batches[0]!;
    const tasks = first.isBisected ? first.tasks.map(() => this.shift()) : this.takeUpToCallSize();
    this.starvedGroups?.recordStarted(tasks);
    return tasks;
  }

  takeExpired(now: number): ClaimedTask[] {
    const expired = this.remove((_, expiresAt) => expiresAt <= now);
    this.starvedGroups?.recordReleased(expired);
    return expired;
  }

  /** Removes and returns the tasks that match `predicate`. */
  remove(predicate: (task: ClaimedTask, expiresAt: number) => boolean): ClaimedTask[] {
    const removed: ClaimedTask[] = [];
    this.batches = this.batches.flatMap((batch) => {
      const kept: ClaimedTask[] = [];
      for (const task of batch.tasks.slice(batch.nextIndex))
        (predicate(task, batch.expiresAt) ? removed : kept).push(task);
      return kept.length > 0 ? { ...batch, tasks: kept, nextIndex: 0 } : [];
    });
    this.size -= removed.length;
    return removed;
  }

  private takeUpToCallSize(): ClaimedTask[] {
    const { callSize } = this.typeState.estimator;
    const tasks = [this.shift()];
    if (callSize === 1) return tasks;
    let maxCount = getMaxBatchSize(tasks[0]!, callSize);
    for (let batch = this.batches[0]; batch; batch = this.batches[0]) {
      maxCount = Math.min(maxCount, getMaxBatchSize(batch.tasks[batch.nextIndex]!, callSize));
      if (tasks.length >= maxCount) break;
      tasks.push(this.shift());
    }
    return tasks;
  }

  private shift(): ClaimedTask {
    const batch = this.batches[0]!;
    const task = batch.tasks[batch.nextIndex++]!;
    if (batch.nextIndex === batch.tasks.length) this.batches.shift();
    this.size--;
    return task;
  }
}

/** An interrupted batch cannot be bisected in memory, so each interruption halves the batches that its tasks join. */
function getMaxBatchSize({ details }: ClaimedTask, callSize: number): number {
  return callSize / 2 ** (details.interruptions ?? 0);
}
