import { noop } from '../../core/noop.js';
import type { SuccessorSource } from '../../core/store/optimizations.js';
import { type CandidateSnapshot, type ClaimedTask, getGroupName } from '../../core/store/worker.store.js';
import {
  MAX_CACHED_SUCCESSORS,
  MAX_CLAIM_SIZE,
  MAX_GROUP_QUEUE_LENGTH,
  MIN_SUCCESSOR_CLAIM_LIMIT,
  PREFETCH_WINDOW_MS,
  QUERY_PAUSE_FACTOR,
  REFILL_GROWTH_FACTOR,
  SNAPSHOT_DEPTH,
} from '../tuning.js';
import { GroupQueue } from './group-queue.js';
import type { SelectedTask } from './limit-policy.js';

export interface SuccessorCacheListener {
  /** The next task of some group is unknown, so a candidate query is needed. */
  onCacheMiss(): void;
  onRefilled(): void;
}

/**
 * Caches the next tasks of each ordered group, so that most are claimed without a candidate query. The cached order is
 * valid while only this worker increments the type's version, because a task that a query did not see was not enqueued
 * before any that it saw. The cache is loaded only from a query that covered every group, so that no group starves.
 */
export class SuccessorCache {
  /** The type's version after this worker's last claim. */
  version = 0;
  /** The tasks that are first in their group and not yet claimed, in the order in which they became due. */
  dueTasks: SelectedTask[] = [];
  isRefilling = false;
  private queues = new Map<string, GroupQueue>();
  private groupCount = 0;
  /** Incremented by `invalidate`. A refill from an earlier generation may lack a task that an admin has retried. */
  private generation = 0;
  private deferredSettlements: Array<[task: ClaimedTask, isCompleted: boolean]> | undefined;
  private nextQueryAt = 0;
  /** The pause that is applied once more when the first group runs out of tasks. */
  private pauseMs = 0;

  constructor(
    private readonly type: string,
    private readonly source: SuccessorSource | undefined,
    private readonly listener: SuccessorCacheListener,
  ) {}

  /** While cached tasks remain, candidate queries wait until this time on the `performance.now()` clock. */
  get queryPausedUntil(): number {
    return this.queues.size > 0 || this.dueTasks.length > 0 ? this.nextQueryAt : 0;
  }

  /** Returns the due tasks for the next claim. With many groups that is half, so one half settles while the other is claimed. */
  peekNextClaim(): SelectedTask[] {
    return this.dueTasks.slice(0, Math.max(MIN_SUCCESSOR_CLAIM_LIMIT, Math.ceil(this.groupCount / 2)));
  }

  /** Returns how many groups a query should cover so that it is likely to cover all. */
  getMinPageSize(claimSize: number): number {
    return this.source ? Math.min(MAX_CLAIM_SIZE, Math.max(claimSize, 2 * this.groupCount)) : 0;
  }

  /** Defers `advanceGroup` until the result is disposed of, because a query in flight may predate the settlements. */
  deferSettlements(): Disposable {
    const settlements: NonNullable<typeof this.deferredSettlements> = (this.deferredSettlements = []);
    return {
      [Symbol.dispose]: () => {
        this.deferredSettlements = undefined;
        for (const [task, isCompleted] of settlements) this.advanceGroup(task, isCompleted);
      },
    };
  }

  /** Loads a snapshot that covers every group. `heads` are the tasks that it allows to start. */
  loadSnapshot({ version, groups }: CandidateSnapshot, heads: SelectedTask[], queryDurationMs: number): void {
    if (version !== this.version) this.invalidate();
    const previousQueues = this.queues;
    this.queues = new Map();
    for (const { name, running, tasks } of groups) {
      if (running > 1 || tasks.length < SNAPSHOT_DEPTH) continue;
      const queue = previousQueues.get(name) ?? new GroupQueue();
      queue.loadCandidates(tasks);
      this.queues.set(name, queue);
    }
    this.version = version;
    this.groupCount = groups.length;
    // Groups that were already due keep their position.
    const headByGroup = new Map(heads.map((head) => [head.group, head]));
    this.dueTasks = [...new Set([...this.dueTasks.flatMap(({ group }) => headByGroup.get(group) ?? []), ...heads])];
    this.pauseMs = Math.max(queryDurationMs, Math.min(PREFETCH_WINDOW_MS, QUERY_PAUSE_FACTOR * queryDurationMs));
    this.nextQueryAt = performance.now() + this.pauseMs;
    void this.refill();
  }

  /** Records a claim of the first `count` due tasks, of which the store did not return `unclaimed`. */
  recordClaim(count: number, unclaimed: SelectedTask[]): void {
    this.version++;
    this.dueTasks.splice(0, count);
    for (const { group } of unclaimed) this.queues.delete(group);
  }

  /** Makes the successor of a settled task due. A task that did not complete may run again, so its group is dropped. */
  advanceGroup(task: ClaimedTask, isCompleted: boolean): void {
    if (this.deferredSettlements) return void this.deferredSettlements.push([task, isCompleted]);
    const group = getGroupName(task);
    if (!isCompleted) this.queues.delete(group);
    const queue = this.queues.get(group);
    if (!queue) return this.listener.onCacheMiss();
    // Otherwise the last snapshot already showed the task as finished.
    if (queue.currentId !== Number(task.id)) return;
    queue.advance();
    this.markCurrentDue(group, queue, task.id);
  }

  invalidate(): void {
    this.generation++;
    this.queues.clear();
    this.dueTasks = [];
    this.groupCount = 0;
  }

  private get maxQueueLength(): number {
    return Math.min(MAX_GROUP_QUEUE_LENGTH, Math.floor(MAX_CACHED_SUCCESSORS / this.groupCount));
  }

  private needsRefill(queue: GroupQueue): boolean {
    return queue.hasMore && queue.remainingCount < this.maxQueueLength / REFILL_GROWTH_FACTOR;
  }

  private markCurrentDue(group: string, queue: GroupQueue, predecessorId: string): void {
    const { currentId, currentPriority: priority } = queue;
    if (currentId !== undefined) this.dueTasks.push({ id: String(currentId), priority, group, predecessorId });
    else if (!queue.hasMore) return this.dropExhaustedGroup(group);
    if (this.needsRefill(queue)) void this.refill();
  }

  /** The group is probably empty, so the cached tasks of other groups run before the query that checks it. */
  private dropExhaustedGroup(group: string): void {
    this.queues.delete(group);
    if (this.pauseMs > 0) this.nextQueryAt = performance.now() + this.pauseMs;
    this.pauseMs = 0;
    this.listener.onCacheMiss();
  }

  /** Extends the queues that are running low, concurrently with claims. */
  private async refill(): Promise<void> {
    if (this.isRefilling) return;
    const lowQueues = [...this.queues].filter(([, queue]) => this.needsRefill(queue));
    if (lowQueues.length === 0) return;
    this.isRefilling = true;
    const { generation } = this;
    const groups = lowQueues.map(([group]) => group);
    const longest = Math.max(...lowQueues.map(([, queue]) => queue.length));
    const limit = Math.min(REFILL_GROWTH_FACTOR * longest, this.maxQueueLength);
    // A failure ends the queues, and the candidate query that follows reports the outage.
    const lists = await this.source?.listGroups(this.type, groups, limit).catch(noop);

    for (const [index, group] of generation === this.generation ? groups.entries() : []) {
      const queue = this.queues.get(group);
      if (!queue || !this.needsRefill(queue)) continue;
      const waitingAfterId = queue.remainingCount === 0 ? queue.previousId : undefined;
      queue.refill(lists?.[index] ?? { ids: [], priorities: undefined }, limit);
      if (waitingAfterId !== undefined) this.markCurrentDue(group, queue, String(waitingAfterId));
    }
    this.isRefilling = false;
    if (this.queues.values().some((queue) => queue.remainingCount === 0)) void this.refill();
    this.listener.onRefilled();
  }
}
