import { type EnqueueItem, type Enqueued, TaskRequestService } from 'nestjs-task-queue';
import type { StandaloneApp } from '../support/standalone-app.ts';
import { Random } from './random.ts';
import type { Payload } from './workload.ts';

/** The weights of the task types that provide volume. */
const BULK_WEIGHTS = { plain: 2, batch: 3 };
/** The other task types are enqueued in bursts of these sizes, so that their limits are contended. */
const BURST_SIZES = {
  flaky: 4,
  failing: 2,
  nearTimeout: 3,
  slow: 12,
  spawner: 6,
  unique: 6,
  debounced: 4,
  parent: 4,
  ordered: 16,
  limited: 16,
  groupLimited: 16,
  rated: 25,
};
type TaskType = keyof typeof BULK_WEIGHTS | keyof typeof BURST_SIZES;
const BURSTS_PER_ROUND = 4;

export interface AcceptedTask extends Payload {
  type: string;
  /** The ids of the parents of a `child` task. */
  after?: string[];
  runOnDependencyFailure?: boolean;
}

/** The results of the producer's calls. A failed call may or may not have taken effect, so it is not recorded. */
export interface ProducerResults {
  accepted: Map<string, AcceptedTask>;
  /** Every task that the app tried to cancel, and whether `cancel` reported success. */
  cancels: Map<string, boolean>;
  /** The last payload that was accepted for each debounce key. */
  debounced: Map<string, number>;
}

/** Enqueues and cancels tasks of every type, inside and outside transactions. */
export class Producer implements ProducerResults {
  readonly accepted = new Map<string, AcceptedTask>();
  readonly cancels = new Map<string, boolean>();
  readonly debounced = new Map<string, number>();
  private readonly random: Random;
  private readonly bulk: Generator<TaskType, never>;
  private readonly bursts: Generator<keyof typeof BURST_SIZES, never>;
  private readonly tasks: TaskRequestService;
  private sequence = 0;

  constructor(
    seed: number,
    private readonly app: StandaloneApp,
  ) {
    this.random = new Random(seed + 1);
    this.bulk = this.random.cycleWeighted(BULK_WEIGHTS);
    const equalWeights = Object.fromEntries(Object.keys(BURST_SIZES).map((type) => [type, 1])) as typeof BURST_SIZES;
    this.bursts = this.random.cycleWeighted(equalWeights);
    this.tasks = app.nest.get(TaskRequestService);
  }

  /** Enqueues about `size` tasks. If a fault makes a step fail, the remaining steps are skipped. */
  async enqueueRound(size: number): Promise<void> {
    const burstItems = Array.from({ length: BURSTS_PER_ROUND }, () => this.bursts.next().value).flatMap((type) =>
      Array.from({ length: BURST_SIZES[type] }, () => this.createItem(type)),
    );
    const bulk = Array.from({ length: Math.max(0, size - burstItems.length) }, () =>
      this.createItem(this.bulk.next().value),
    );
    const ids = await this.enqueue(burstItems, this.random.nextInt(2) === 0);
    const parentIds = ids.filter((_, index) => burstItems[index]!.type === 'parent');
    const failingIds = ids.filter((_, index) => burstItems[index]!.type === 'failing');
    if (parentIds.length > 0) await this.enqueue(this.createChildItems(parentIds, failingIds), true);
    const bulkIds = await this.enqueue(bulk, this.random.nextInt(2) === 0);

    // The cancellations hit tasks that are pending, running or committing.
    const slowIds = ids.filter((_, index) => ['slow', 'ordered', 'parent'].includes(burstItems[index]!.type));
    for (const candidateIds of [slowIds, slowIds, bulkIds])
      if (candidateIds.length > 0) await this.cancel(this.random.pickItem(candidateIds));
    const rollbackError = new Error('rolled back');
    await this.app
      .transaction((options) => this.tasks.enqueue('rolledBack', {}, options).then(() => Promise.reject(rollbackError)))
      .catch((error: unknown) => (error === rollbackError ? undefined : Promise.reject(error)));
  }

  private createItem(type: TaskType): EnqueueItem {
    const sequence = this.sequence++;
    const pickKey = (count: number) => `${type}-${this.random.nextInt(count)}`;
    switch (type) {
      case 'batch':
        return { type, payload: { sequence, key: this.random.nextInt(2_000) === 0 ? 'bad' : undefined } };
      case 'ordered':
      case 'groupLimited': {
        const group = pickKey(4);
        return { type, payload: { sequence, key: group }, group };
      }
      case 'unique': {
        const key = pickKey(4 + sequence / 2_000);
        return { type, payload: { sequence, key }, uniqueKey: key, uniqueFor: '1d' };
      }
      case 'debounced': {
        const key = pickKey(3);
        return { type, payload: { sequence, key }, debounce: { key, wait: 10 } };
      }
      default: {
        const percentile = this.random.nextInt(100);
        return {
          type,
          payload: { sequence },
          ...(percentile === 0 && { delay: 50 }),
          ...(percentile === 1 && { priority: 1 }),
        };
      }
    }
  }

  private createChildItems(parentIds: string[], failingIds: string[]): EnqueueItem[] {
    const createChild = (after: string[], onDependencyFailure: 'cancel' | 'run' = 'cancel'): EnqueueItem => ({
      type: 'child',
      payload: { sequence: this.sequence++ },
      after,
      onDependencyFailure,
    });
    const allIds = [...parentIds, ...failingIds];
    return [
      ...parentIds.map((id) => createChild([id])),
      createChild(parentIds),
      createChild(allIds),
      createChild(allIds, 'run'),
    ];
  }

  private async enqueue(items: EnqueueItem[], inTransaction: boolean): Promise<string[]> {
    const results: Enqueued[] = await (inTransaction
      ? this.app.transaction((options) => this.tasks.enqueueMany(items, options))
      : this.tasks.enqueueMany(items));
    return results.map(({ id }, index) => {
      const { type, payload, after, onDependencyFailure } = items[index]!;
      const { sequence, key } = payload as Payload;
      if (type === 'debounced') this.debounced.set(key!, sequence);
      this.accepted.set(id, {
        type,
        sequence,
        key,
        after: after as string[],
        runOnDependencyFailure: onDependencyFailure === 'run',
      });
      return id;
    });
  }

  private async cancel(id: string): Promise<void> {
    if (this.cancels.has(id)) return;
    this.cancels.set(id, false);
    const { cancelled } = await (this.random.nextInt(2) === 0
      ? this.app.transaction((options) => this.tasks.cancel(id, options))
      : this.tasks.cancel(id));
    this.cancels.set(id, cancelled > 0);
  }
}
