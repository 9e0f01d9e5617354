import type { GroupTaskIds } from '../../core/store/optimizations.js';
import type { Candidate } from '../../core/store/worker.store.js';

/** The known tasks of one ordered group: the current one, which is running or due, and its successors. */
export class GroupQueue {
  private ids: number[] = [];
  private priorities: GroupTaskIds['priorities'];
  private index = 0;
  /** The store may have tasks beyond the last one in the queue. */
  hasMore = true;

  get length(): number {
    return this.ids.length;
  }

  /** The number of tasks from the current one on. At 0, the group waits for a refill. */
  get remainingCount(): number {
    return this.ids.length - this.index;
  }

  get currentId(): number | undefined {
    return this.ids[this.index];
  }

  /** The task before the current one, which is settled. */
  get previousId(): number | undefined {
    return this.ids[this.index - 1];
  }

  get currentPriority(): number {
    return this.priorities?.[this.currentId!] ?? 0;
  }

  advance(): void {
    this.index++;
  }

  /** Makes the first of `tasks` the current one. The known successors are kept if they agree with `tasks`. */
  loadCandidates(tasks: Candidate[]): void {
    const ids = tasks.map(({ id }) => Number(id));
    this.index = this.ids.indexOf(ids[0]!);
    if (this.index >= 0 && ids.every((id, offset) => id === this.ids[this.index + offset])) return;
    const priorities = tasks.filter(({ priority }) => priority !== 0).map(({ id, priority }) => [id, priority]);
    this.replace({ ids, priorities: Object.fromEntries(priorities) }, 0, true);
  }

  /** Takes a list of up to `limit` tasks that was read while the queue advanced. A list that disagrees is ignored. */
  refill(list: GroupTaskIds, limit: number): void {
    const index = this.findIndex(list.ids);
    if (index === undefined) this.hasMore = false;
    else this.replace(list, index, list.ids.length >= limit);
  }

  /** Returns the current task's index in `ids`, or undefined if the two lists differ up to that task. */
  private findIndex(ids: number[]): number | undefined {
    const start = this.ids.indexOf(ids[0]!);
    if (start < 0) return this.remainingCount === 0 ? 0 : undefined;
    const isConsistent = this.ids.slice(start, this.index + 1).every((id, offset) => id === ids[offset]);
    return isConsistent && start <= this.index ? this.index - start : undefined;
  }

  private replace({ ids, priorities }: GroupTaskIds, index: number, hasMore: boolean): void {
    this.ids = ids;
    this.priorities = priorities;
    this.index = index;
    this.hasMore = hasMore;
  }
}
