import type { NewTask } from './request.store.js';
import type { ClaimedTask, ConditionalClaimRequest } from './worker.store.js';

/** Optional operations that only make a store faster. The engine is correct without any of them. */
export interface StoreOptimizations {
  /**
   * For a store that resumes each claim where the last one ended. Called on each tick, so that it finds tasks that were
   * inserted before that position with no notification. If `immediately` is true, the next claim must find them.
   */
  rescanReadyTasks?(immediately: boolean): void;

  /**
   * For a store whose insert does not check whether some parents have already finished. Returns those parents, and the
   * engine passes them to `resolveDependents` after the commit instead of leaving them to the sweep.
   */
  getUncheckedParentIds?(tasks: NewTask[]): string[];

  /** Lets a worker claim the tasks of ordered groups without a candidate query for each. Requires integer ids. */
  successors?: SuccessorSource;
}

export interface SuccessorSource {
  /** Lists the oldest `limit` unfinished tasks of each group, whether or not they are ready. */
  listGroups(type: string, groups: string[], limit: number): Promise<GroupTaskIds[]>;

  /** Like `claimIfVersion`. The caller guarantees that `predecessorIds` are settled, so the store need not check. */
  claimSuccessors(request: ConditionalClaimRequest, predecessorIds: string[]): Promise<ClaimedTask[] | undefined>;
}

/** The oldest tasks of a group. The ids are numbers because long-lived arrays of strings slow the garbage collector. */
export interface GroupTaskIds {
  ids: number[];
  /** The priorities that are not 0, by id. */
  priorities: Record<number, number> | undefined;
}
