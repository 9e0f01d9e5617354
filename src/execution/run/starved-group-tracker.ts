import { interleaveRoundRobin } from '../../core/lists.js';
import { type ClaimedTask, getGroupName } from '../../core/store/worker.store.js';
import { MAX_STARVED_GROUPS } from '../tuning.js';

/**
 * Tracks the groups of one type whose tasks were claimed and then released unstarted. A claim normally starts with its
 * oldest tasks, so an overloaded process would release the same groups every time.
 */
export class StarvedGroupTracker {
  /** A group with a lower rank has waited longer. */
  private readonly rankByGroup = new Map<string, number>();
  private nextRank = 0;

  recordReleased(tasks: ClaimedTask[]): void {
    const { rankByGroup } = this;
    for (const task of tasks) rankByGroup.getOrInsertComputed(getGroupName(task), () => this.nextRank++);
    const excessCount = Math.max(0, rankByGroup.size - MAX_STARVED_GROUPS);
    for (const group of rankByGroup.keys().take(excessCount)) rankByGroup.delete(group);
  }

  recordStarted(tasks: ClaimedTask[]): void {
    if (this.rankByGroup.size > 0) for (const task of tasks) this.rankByGroup.delete(getGroupName(task));
  }

  /** Returns the order in which to start a claim: round robin from the longest wait, if any of its groups is starved. */
  orderTasks(tasks: ClaimedTask[]): ClaimedTask[] {
    const { rankByGroup } = this;
    if (rankByGroup.size === 0 || !tasks.some((task) => rankByGroup.has(getGroupName(task)))) return tasks;
    const getRank = ([first]: ClaimedTask[]): number => rankByGroup.get(getGroupName(first!)) ?? this.nextRank;
    const groups = [...Map.groupBy(tasks, getGroupName).values()].sort((a, b) => getRank(a) - getRank(b));
    return interleaveRoundRobin(groups, tasks.length);
  }
}
