import type { BackgroundLoop } from '../../core/background-loop.js';
import { createReleaseSettlement } from '../../core/retry-policy.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import { getInlineBytes } from '../prefetch-estimator.js';
import type { Dispatcher } from '../run/dispatcher.js';
import type { Settler } from '../settle/settler.js';
import { createTaskEvent } from '../task-event.js';
import type { TaskTypeState } from '../task-type-state.js';
import { BUDGET_EPSILON, MAX_PENDING_SETTLEMENTS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import { Capacity } from './capacity.js';
import { type ClaimPlan, TypeLimiter } from './type-limiter.js';

/** Transaction 1. Claims as many tasks as the dispatcher can start soon, with one statement in flight at a time. */
export class Claimer {
  private readonly loop: BackgroundLoop;
  private readonly capacity: Capacity;
  private readonly unlimitedTypes: TaskTypeState[] = [];
  /** By type, in round-robin order. */
  private readonly limiters = new Map<string, TypeLimiter>();
  private reconcileRequested = false;
  /** Alternates, so that types with and without limits share the worker at equal priority. */
  private limitedGoesFirst = false;

  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly dispatcher: Dispatcher,
    private readonly settler: Settler,
  ) {
    this.loop = dependencies.loops.createLoop(() => this.runRound());
    this.capacity = new Capacity(dispatcher, dependencies.settings.concurrency);
    for (const [type, state] of dependencies.typeStates) {
      if (!state.hasLimits) this.unlimitedTypes.push(state);
      else this.limiters.set(type, new TypeLimiter(dependencies.store, state, () => this.requestClaim()));
    }
  }

  get isIdle(): boolean {
    return this.loop.isIdle;
  }

  getLimiters(types: string[]): TypeLimiter[] {
    return types.flatMap((type) => this.limiters.get(type) ?? []);
  }

  requestClaim(): void {
    this.loop.requestRun();
  }

  /** Makes the next round compare the claims that this worker owns with those in the store. */
  requestReconcile(): void {
    this.reconcileRequested = true;
    this.loop.requestRun();
  }

  /** Reports that a claim has ended, and so no longer counts against the limits of its type. */
  freeLimit(task: ClaimedTask, isCompleted: boolean): void {
    this.limiters.get(task.type)?.onClaimEnded(task, isCompleted);
  }

  stop(): void {
    for (const limiter of this.limiters.values()) limiter.stop();
  }

  private async runRound(): Promise<void> {
    try {
      if (this.reconcileRequested) await this.reconcile();
      if (this.settler.pendingCount >= MAX_PENDING_SETTLEMENTS) return;
      if (this.limiters.size > 0) await this.claimLimited();
      await this.claimUnlimited();
    } catch (error) {
      // A claim that failed may have committed nevertheless.
      this.reconcileRequested = true;
      throw error;
    }
  }

  /** Runs in the claim loop, because the tasks of a claim in flight would be mistaken for orphaned claims. */
  private async reconcile(): Promise<void> {
    this.reconcileRequested = false;
    const { store, identity } = this.dependencies;
    const worker = identity.id;
    const ownedClaims = [...this.dispatcher.ownedClaims, ...this.settler.ownedClaims];
    const { orphanedClaims, revokedClaims, confirmedAt } = await store.worker.reconcile(worker, ownedClaims);
    this.dispatcher.revoke(revokedClaims, confirmedAt);
    if (orphanedClaims.length === 0) return;
    await store.worker.settle(orphanedClaims.map(({ id, claim }) => ({ id, claim, worker, status: 'PENDING' })));
  }

  /** Claims the tasks of all types without limits in one statement. */
  private async claimUnlimited(minPriority?: number): Promise<void> {
    const readyTypes = this.unlimitedTypes.filter(({ mayHaveTasks }) => mayHaveTasks);
    if (readyTypes.length === 0) return;
    const budget = this.capacity.getFreeCapacity() + BUDGET_EPSILON;
    if (budget <= BUDGET_EPSILON) return;
    const typeRequests = readyTypes
      .map((state) => ({
        type: state.handler.type,
        limit: this.capacity.getClaimLimit(state),
        cost: state.estimator.cost,
        wakeupCount: state.wakeupCount,
      }))
      .filter(({ limit }) => limit > 0);
    const maxCount = Math.max(0, ...typeRequests.map(({ limit, cost }) => Math.min(limit, Math.floor(budget / cost))));
    if (maxCount === 0) return;

    const { store, identity, typeStates } = this.dependencies;
    const worker = identity.id;
    const sentAt = performance.now();
    const request = { worker, types: typeRequests, budget, minPriority, inlineBytes: getInlineBytes(maxCount) };
    const { tasks, drainedTypes } = await store.worker.claim(request);
    for (const { type, wakeupCount } of typeRequests) {
      if (drainedTypes.includes(type)) typeStates.get(type)!.markDrained(wakeupCount);
    }
    this.deliver(tasks, worker, sentAt, Infinity);
  }

  /** Claims the types with limits, by priority and then round robin, while the worker has capacity. */
  private async claimLimited(): Promise<void> {
    const hasCapacity = ({ typeState }: TypeLimiter): boolean => this.capacity.getClaimableCount(typeState) > 0;
    let candidates = [...this.limiters.values()].filter((limiter) => limiter.hasWork && hasCapacity(limiter));
    const [nextLimiter] = candidates;
    if (!nextLimiter) return;
    const { type } = nextLimiter.typeState.handler;
    this.limiters.delete(type);
    this.limiters.set(type, nextLimiter);
    this.requestClaim();

    // A limiter's priority comes from its last query and may be stale, so `nextLimiter` plans first whatever it is.
    const plans = new Map<TypeLimiter, ClaimPlan>();
    for (let limiter: TypeLimiter | undefined = nextLimiter; limiter; limiter = findHighestPriority(candidates)) {
      const plan = plans.get(limiter);
      const newPlan = plan ? undefined : await this.planClaim(limiter);
      if (plan) await this.executePlan(limiter, plan);
      if (newPlan) plans.set(limiter, newPlan);
      candidates = candidates.filter((other) => (newPlan || other !== limiter) && hasCapacity(other));
    }
  }

  private planClaim(limiter: TypeLimiter): Promise<ClaimPlan | undefined> {
    const { typeState } = limiter;
    return limiter.planClaim(this.capacity.getClaimableCount(typeState), this.capacity.getStartableCount(typeState));
  }

  /** Tasks without limits go first if their priority is higher than the plan's, and every other time if it is equal. */
  private async executePlan(limiter: TypeLimiter, plan: ClaimPlan): Promise<void> {
    this.limitedGoesFirst = !this.limitedGoesFirst;
    await this.claimUnlimited(plan.priority + Number(this.limitedGoesFirst));

    const count = this.capacity.getClaimableCount(limiter.typeState);
    if (count <= 0) return;
    const worker = this.dependencies.identity.id;
    const sentAt = performance.now();
    const { tasks, notAfter } = await limiter.claim(plan, count, worker);
    this.deliver(tasks, worker, sentAt, notAfter);
  }

  private deliver(tasks: ClaimedTask[], worker: string, sentAt: number, notAfter: number): void {
    const { events, typeStates, identity, settings } = this.dependencies;
    if (events.hasListeners('claimed')) for (const task of tasks) events.emit('claimed', createTaskEvent(task));
    for (const sameType of splitAtTypeChanges(tasks)) {
      typeStates.get(sameType[0]!.type)!.recordClaim(sameType);
      // After a freeze of one lease the tasks may have been rescued, and after a change of id the lease is revoked.
      if (worker === identity.id) this.dispatcher.accept(sameType, Math.min(notAfter, sentAt + settings.leaseMs));
      else for (const task of sameType) this.settler.add(createReleaseSettlement(task, worker));
    }
    if (tasks.length > 0) {
      this.capacity.recordClaimSize(tasks.length);
      this.requestClaim();
    }
    // Quick tasks can run back to back without yielding to the event loop, so the next claim is sent before they start.
    if (tasks.length > settings.concurrency) setImmediate(() => this.dispatcher.dispatchTasks());
    else this.dispatcher.dispatchTasks();
  }
}

function findHighestPriority(limiters: TypeLimiter[]): TypeLimiter | undefined {
  let best = limiters[0];
  for (const limiter of limiters) if (limiter.priority > best!.priority) best = limiter;
  return best;
}

/** Splits `tasks` into runs of one type, and keeps their order. */
function splitAtTypeChanges(tasks: ClaimedTask[]): ClaimedTask[][] {
  const runs: ClaimedTask[][] = [];
  for (let start = 0, end = 1; start < tasks.length; end++) {
    if (tasks[end]?.type === tasks[start]!.type) continue;
    runs.push(tasks.slice(start, end));
    start = end;
  }
  return runs;
}
