import assert from 'node:assert/strict';
import { getMonotonicMs } from '../harness/clock.ts';
import { TASK_TYPE, type NewTask, type Payload, type Queue } from '../queues/queue.ts';

export const PAYLOAD_BYTES = 150;
export const ENQUEUE_BATCH_SIZE = 1000;

const TEXT = 'Your order has left the warehouse and should be with you on Thursday. '.repeat(3);
const MAX_TEXT_LENGTH = PAYLOAD_BYTES - JSON.stringify({ n: 0, text: '' }).length + 1;

/** Creates the payload of task `index`. Its JSON has `PAYLOAD_BYTES` bytes. */
export const createPayload = (index: number): Payload => ({
  n: index,
  text: TEXT.slice(0, MAX_TEXT_LENGTH - String(index).length),
});

export const createPlainTask = (index: number): NewTask => ({ type: TASK_TYPE, payload: createPayload(index) });

export const createArray = <T>(length: number, createItem: (index: number) => T): T[] =>
  Array.from({ length }, (_, index) => createItem(index));

export const createTypeNames = (count: number): string[] => createArray(count, (index) => `${TASK_TYPE}${index}`);

/** Enqueues the tasks 0 to `count` - 1 in order, in batches of `enqueueBatchSize`. */
export async function enqueueInBatches<T = NewTask>(
  queue: { enqueueMany(tasks: T[]): ReturnType<Queue['enqueueMany']> },
  count: number,
  createTask: (index: number) => T,
  enqueueBatchSize = ENQUEUE_BATCH_SIZE,
): Promise<void> {
  for (let offset = 0; offset < count; offset += enqueueBatchSize) {
    await queue.enqueueMany(
      createArray(Math.min(enqueueBatchSize, count - offset), (index) => createTask(offset + index)),
    );
  }
}

/** Records which of the tasks 0 to `count` - 1 ran, and how often. */
export class ExecutionTracker {
  readonly count: number;
  firstStartMs: number | undefined;
  endedCount = 0;
  private readonly runCounts: Uint8Array;
  private readonly completion = Promise.withResolvers<void>();

  constructor(count: number) {
    this.count = count;
    this.runCounts = new Uint8Array(count);
  }

  recordStart(): void {
    this.firstStartMs ??= getMonotonicMs();
  }

  recordEnd(index: number): void {
    this.runCounts[index]!++;
    if (++this.endedCount === this.count) this.completion.resolve();
  }

  /** Resolves when `count` handlers have ended. */
  get allEnded(): Promise<void> {
    return this.completion.promise;
  }

  /** Throws unless each of the first `count` tasks ran exactly once. */
  assertRanOnce(count = this.count): void {
    const index = this.runCounts.subarray(0, count).findIndex((runCount) => runCount !== 1);
    assert(index === -1, `Task ${index} ran ${this.runCounts[index]} times. Expected 1.`);
  }
}
