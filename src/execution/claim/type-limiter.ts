import { DeadlineTimer } from '../../core/deadline-timer.js';
import { interleaveRoundRobin } from '../../core/lists.js';
import type { TaskStore } from '../../core/store/task.store.js';
import { type ClaimedTask, compareClaimOrder, type ConditionalClaimRequest } from '../../core/store/worker.store.js';
import { getInlineBytes } from '../prefetch-estimator.js';
import type { TaskTypeState } from '../task-type-state.js';
import { LOCKED_TASK_SKIP_MS, MAX_CLAIM_SIZE, SNAPSHOT_DEPTH } from '../tuning.js';
import { type GroupPage, GroupScanner } from './group-scanner.js';
import { getRateWindowWaitMs, getRemainingLimit, selectAllowedTasks, type SelectedTask } from './limit-policy.js';
import { SuccessorCache } from './successor-cache.js';

/** The tasks that the limits allowed when the type had `version`, in the order in which to claim them. */
export interface ClaimPlan {
  version: number;
  selectedTasks: SelectedTask[];
  priority: number;
  /** The groups that were queried. Absent if the tasks come from the `SuccessorCache`. */
  page?: GroupPage;
  /** Set if the limits allowed no other task, to the type's `wakeupCount` from before the query. */
  exhaustiveAt?: number;
}

/**
 * Enforces one type's `ordered`, `globalConcurrency` and `rateLimit` across all workers, with optimistic concurrency:
 * it queries candidates, selects tasks in this process, and claims them only if the type's version has not changed.
 * No lock is held between the query and the claim, so a frozen worker blocks no other.
 */
export class TypeLimiter {
  /** The highest priority in the last plan. Infinity if there was no plan, because the next may have any priority. */
  priority = Infinity;
  /** When an exhausted rate limit next allows a start, on the `performance.now()` clock. */
  rateWindowOpensAt = Infinity;
  private readonly scanner = new GroupScanner();
  /** Exists for a type whose only limit is `ordered`. */
  private readonly cache: SuccessorCache | undefined;
  /** Candidates that a claim could not lock, and until when they are skipped. */
  private readonly skippedUntilById = new Map<string, number>();
  private readonly timer = new DeadlineTimer(() => this.onTimer());
  private activeGroupCount = 1;
  private roundTripMs = 10;

  constructor(
    private readonly store: TaskStore,
    readonly typeState: TaskTypeState,
    private readonly requestClaim: () => void,
  ) {
    const { type, ordered, globalConcurrency, rateLimit } = typeState.handler;
    if (!ordered || globalConcurrency || rateLimit) return;
    this.cache = new SuccessorCache(type, store.optimizations?.successors, {
      onCacheMiss: () => typeState.markReady(),
      onRefilled: requestClaim,
    });
  }

  /** Whether `planClaim` may return a plan. */
  get hasWork(): boolean {
    return Boolean(this.cache?.dueTasks.length) || this.shouldQuery();
  }

  /** Whether it will have no work until its type is marked ready. */
  get isIdle(): boolean {
    return !this.hasWork && !this.cache?.isRefilling;
  }

  /** `maxCount` is the size of the next claim, and `startableCount` how many tasks the worker could start soon. */
  async planClaim(maxCount: number, startableCount: number): Promise<ClaimPlan | undefined> {
    if (!this.shouldQuery()) return this.planFromCache();
    using _deferral = this.cache?.deferSettlements();
    return await this.planFromStore(maxCount, startableCount);
  }

  /** Claims the first `count` tasks of `plan`, or none if the version has changed. They must start before `notAfter`. */
  async claim(plan: ClaimPlan, count: number, worker: string): Promise<{ tasks: ClaimedTask[]; notAfter: number }> {
    const { typeState, cache } = this;
    const { type, rateLimit, batch } = typeState.handler;
    const selectedTasks = plan.selectedTasks.slice(0, count);
    // A task starts after its claim. The start is recorded for `slackMs` longer, and is not allowed any later than that.
    const slackMs = rateLimit ? Math.max(2 * this.roundTripMs + 5, rateLimit.perMs / 100) : Infinity;
    const rate = rateLimit && {
      scope: rateLimit.scope,
      windowMs: Math.ceil(rateLimit.perMs + slackMs + (batch?.waitMs ?? 0)) + 1,
      stepMs: Math.ceil(rateLimit.perMs / 200),
    };
    const sentAt = performance.now();
    const tasks = await this.sendClaim({ worker, type, version: plan.version, rate }, selectedTasks);
    this.roundTripMs = Math.max(performance.now() - sentAt, 0.9 * this.roundTripMs);
    if (!tasks) {
      cache?.invalidate();
      typeState.markReady();
      return { tasks: [], notAfter: 0 };
    }

    const unclaimed = findUnclaimed(selectedTasks, tasks);
    for (const { id } of unclaimed) this.skippedUntilById.set(id, performance.now() + LOCKED_TASK_SKIP_MS);
    this.scanner.advanceCursor(plan.page, selectedTasks.at(-1)!.group);
    // An empty claim may not have incremented the version: a worker whose lease was revoked changes nothing.
    if (tasks.length === 0) cache?.invalidate();
    else if (!plan.page) cache!.recordClaim(selectedTasks.length, unclaimed);
    if (unclaimed.length > 0) typeState.markReady();
    else if (plan.exhaustiveAt !== undefined && count >= plan.selectedTasks.length) this.markDrained(plan.exhaustiveAt);
    return { tasks, notAfter: sentAt + slackMs };
  }

  onClaimEnded(task: ClaimedTask, isCompleted: boolean): void {
    if (this.cache) this.cache.advanceGroup(task, isCompleted);
    else this.typeState.markReady();
  }

  /** Called before a tick whose query will compute `rateWindowOpensAt` again, as after the clock has jumped. */
  resetRateWindow(): void {
    this.rateWindowOpensAt = Infinity;
  }

  stop(): void {
    this.timer.stop();
  }

  /** If a pause is all that prevents a query, this also sets the timer for the end of the pause. */
  private shouldQuery(): boolean {
    const { scanner, typeState } = this;
    if (!typeState.mayHaveTasks) return false;
    const scanPausedUntil = scanner.getNextPage(1, typeState.wakeupCount) ? 0 : scanner.pausedUntil;
    const pausedUntil = Math.max(scanPausedUntil, this.cache?.queryPausedUntil ?? 0);
    if (pausedUntil <= performance.now()) return true;
    this.timer.setAt(pausedUntil);
    return false;
  }

  private planFromCache(): ClaimPlan | undefined {
    if (!this.cache?.dueTasks.length) return undefined;
    const selectedTasks = this.cache.peekNextClaim();
    this.priority = getHighestPriority(selectedTasks);
    return { version: this.cache.version, selectedTasks, priority: this.priority };
  }

  private async planFromStore(maxCount: number, startableCount: number): Promise<ClaimPlan | undefined> {
    const { scanner, skippedUntilById, cache } = this;
    const { handler, wakeupCount, hasGroupLimits } = this.typeState;
    const { type, ordered = false, rateLimit } = handler;
    const limit = Math.min(maxCount, getRemainingLimit(handler, 'type'));
    const page = scanner.getNextPage(limit, wakeupCount, cache?.getMinPageSize(limit));
    if (!page) return undefined;

    const sentAt = performance.now();
    for (const [id, until] of skippedUntilById) if (until <= sentAt) skippedUntilById.delete(id);
    const tasksPerGroup = hasGroupLimits
      ? Math.min(Math.ceil(limit / this.activeGroupCount), getRemainingLimit(handler, 'group'))
      : limit;
    const orderedDepth = cache ? SNAPSHOT_DEPTH : 1;
    const snapshot = await this.store.worker.queryCandidates({
      type,
      groups: hasGroupLimits ? { after: page.after, limit: page.limit, ordered } : undefined,
      limit: ordered ? orderedDepth : tasksPerGroup + skippedUntilById.size,
      rateScope: rateLimit?.scope,
    });

    const allowedCount = Math.min(limit, getRemainingLimit(handler, 'type', snapshot.total));
    const allowedByGroup = selectAllowedTasks(handler, snapshot, skippedUntilById);
    const selectedTasks = interleaveRoundRobin(allowedByGroup, allowedCount);
    const coversAllGroups = !hasGroupLimits || snapshot.groups.length < page.limit;
    const durationMs = performance.now() - sentAt;
    this.activeGroupCount = Math.max(1, allowedByGroup.length);
    this.priority = selectedTasks.length === 0 ? Infinity : getHighestPriority(selectedTasks);
    this.rateWindowOpensAt = Math.min(
      this.rateWindowOpensAt,
      performance.now() + getRateWindowWaitMs(handler, snapshot),
    );
    this.timer.setAt(this.rateWindowOpensAt);
    scanner.recordPage(page, snapshot, new Set(allowedByGroup.map(([first]) => first!.group)), wakeupCount, durationMs);

    if (cache && coversAllGroups && selectedTasks.length === allowedByGroup.length) {
      // If every group starts at once, round robin is moot, and id order keeps adjacent rows in the same statement.
      if (selectedTasks.length <= Math.min(startableCount, MAX_CLAIM_SIZE)) selectedTasks.sort(compareClaimOrder);
      cache.loadSnapshot(snapshot, selectedTasks, durationMs);
      this.markDrained(wakeupCount);
      return this.planFromCache();
    }
    cache?.invalidate();
    if (selectedTasks.length > 0) {
      const coversAllTasks = ordered || allowedByGroup.every((tasks) => tasks.length < tasksPerGroup);
      const isExhaustive = coversAllGroups && coversAllTasks && selectedTasks.length < allowedCount && !rateLimit;
      const exhaustiveAt = isExhaustive ? wakeupCount : undefined;
      return { version: snapshot.version, selectedTasks, priority: this.priority, page, exhaustiveAt };
    }
    if (coversAllGroups || allowedCount <= 0) this.markDrained(wakeupCount);
    else if (scanner.skipBlockedPage(page, snapshot, wakeupCount)) this.markDrained(scanner.roundWakeupCount);
    return undefined;
  }

  private sendClaim(
    target: Omit<ConditionalClaimRequest, 'ids' | 'inlineBytes'>,
    selectedTasks: SelectedTask[],
  ): Promise<ClaimedTask[] | undefined> {
    const ids = selectedTasks.map(({ id }) => id);
    const request = { ...target, ids, inlineBytes: getInlineBytes(ids.length) };
    const predecessorIds = selectedTasks.map(({ predecessorId }) => predecessorId);
    const successors = this.store.optimizations?.successors;
    return successors && predecessorIds.every((id) => id !== undefined)
      ? successors.claimSuccessors(request, predecessorIds)
      : this.store.worker.claimIfVersion(request);
  }

  private markDrained(wakeupCount: number): void {
    this.priority = Infinity;
    this.scanner.endRound();
    // The next notification may come from the commit that unlocked the skipped tasks.
    this.skippedUntilById.clear();
    this.typeState.markDrained(wakeupCount);
  }

  private onTimer(): void {
    if (performance.now() >= this.rateWindowOpensAt) {
      this.resetRateWindow();
      this.typeState.markReady();
    }
    this.timer.setAt(this.rateWindowOpensAt);
    this.requestClaim();
  }
}

function getHighestPriority(tasks: SelectedTask[]): number {
  return tasks.reduce((highest, { priority }) => Math.max(highest, priority), -Infinity);
}

function findUnclaimed(selectedTasks: SelectedTask[], claimedTasks: ClaimedTask[]): SelectedTask[] {
  if (claimedTasks.length === selectedTasks.length) return [];
  const claimedIds = new Set(claimedTasks.map(({ id }) => id));
  return selectedTasks.filter(({ id }) => !claimedIds.has(id));
}
