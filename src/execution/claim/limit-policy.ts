import type { Candidate, CandidateSnapshot, HandlerSummary, LimitUsage } from '../../core/store/worker.store.js';

type Limits = Pick<HandlerSummary, 'ordered' | 'globalConcurrency' | 'rateLimit'>;

export interface SelectedTask extends Candidate {
  group: string;
  /** The settled task that precedes it in its ordered group, if it comes from the `SuccessorCache`. */
  predecessorId?: string;
}

const NO_USAGE: LimitUsage = { running: 0, started: 0 };

/** Returns how many more tasks the limits of one scope allow to start. */
export function getRemainingLimit(limits: Limits, scope: 'type' | 'group', usage: LimitUsage = NO_USAGE): number {
  const { ordered, globalConcurrency, rateLimit } = limits;
  return Math.min(
    ordered && scope === 'group' ? 1 - usage.running : Infinity,
    globalConcurrency?.scope === scope ? globalConcurrency.max - usage.running : Infinity,
    rateLimit?.scope === scope ? rateLimit.max - usage.started : Infinity,
  );
}

/** Returns, for each group that may start a task, the tasks that its limits allow and that are not in `skipped`. */
export function selectAllowedTasks(
  limits: Limits,
  snapshot: CandidateSnapshot,
  skipped: ReadonlyMap<string, unknown>,
): SelectedTask[][] {
  return snapshot.groups
    .map((group) =>
      (limits.ordered ? group.tasks.slice(0, 1) : group.tasks)
        .filter(({ id }) => !skipped.has(id))
        .slice(0, Math.max(0, getRemainingLimit(limits, 'group', group)))
        .map((task) => ({ ...task, group: group.name })),
    )
    .filter((tasks) => tasks.length > 0);
}

/** Returns the time until an exhausted rate limit in `snapshot` allows a start again, or Infinity if there is none. */
export function getRateWindowWaitMs({ rateLimit }: Limits, { total, groups }: CandidateSnapshot): number {
  let waitMs = Infinity;
  if (!rateLimit || groups.length === 0) return waitMs;
  for (const { started, freesInMs = Infinity } of rateLimit.scope === 'type' ? [total] : groups) {
    if (started >= rateLimit.max) waitMs = Math.min(waitMs, freesInMs);
  }
  return waitMs;
}
