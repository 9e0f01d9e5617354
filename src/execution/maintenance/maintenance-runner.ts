import type { BackgroundLoop } from '../../core/background-loop.js';
import { DeadlineTimer } from '../../core/deadline-timer.js';
import { noop } from '../../core/noop.js';
import type { ActivityCounter } from '../activity-counter.js';
import { MIN_PROMOTE_INTERVAL_MS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import { DeclaredSchedules } from './declared-schedules.js';
import { DependencyResolver } from './dependency-resolver.js';
import { Pruner } from './pruner.js';
import { type RescueHost, rescueTasks } from './rescue.js';
import { triggerDueSchedules } from './trigger-schedules.js';

export interface MaintenanceHost extends RescueHost {
  readonly activity: ActivityCounter;
  /** Called for each tick once the due tasks are ready, with whether a type with limits may have a ready task. */
  onPolled(hasLimitedTasks: boolean): void;
}

/**
 * Runs a worker's maintenance jobs. One statement on each tick reports which jobs have work. Each job has its own loop,
 * so a slow one delays no other. All jobs are safe on every instance at once, so no leader is elected.
 */
export class MaintenanceRunner {
  /** When the next task or schedule is due, on the `performance.now()` clock. */
  nextDueAt = Infinity;
  private readonly declaredSchedules: DeclaredSchedules;
  private readonly resolver: DependencyResolver;
  private readonly pruner: Pruner;
  private readonly promoteLoop: BackgroundLoop;
  private readonly triggerLoop: BackgroundLoop;
  private readonly rescueLoop: BackgroundLoop;
  private readonly activityLoop: BackgroundLoop;
  private readonly timer = new DeadlineTimer(() => this.promoteLoop.requestRun());
  private readonly limitedTypes: string[];
  private tickPending = false;
  private lastPromotedAt = 0;
  private triggerCount = 0;

  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly host: MaintenanceHost,
  ) {
    const { loops, typeStates } = dependencies;
    this.limitedTypes = [...typeStates].filter(([, { hasLimits }]) => hasLimits).map(([type]) => type);
    this.declaredSchedules = new DeclaredSchedules(dependencies);
    this.resolver = new DependencyResolver(dependencies);
    this.pruner = new Pruner(dependencies);
    this.promoteLoop = loops.createLoop(() => this.promoteDueTasks());
    this.triggerLoop = loops.createLoop(() => this.triggerSchedules());
    this.rescueLoop = loops.createLoop(() => rescueTasks(dependencies, host));
    this.activityLoop = loops.createLoop(() => this.writeActivity());
  }

  /** Whether no job that could make a task ready is in progress. */
  get isIdle(): boolean {
    return [this.promoteLoop, this.triggerLoop, this.rescueLoop, this.resolver.loop].every(({ isIdle }) => isIdle);
  }

  /** Incremented whenever a schedule is triggered or a blocked task is resolved. */
  get changeCount(): number {
    return this.triggerCount + this.resolver.changeCount;
  }

  start(): Promise<void> {
    return this.declaredSchedules.start();
  }

  tick(): void {
    this.tickPending = true;
    this.promoteLoop.requestRun();
    this.resolver.requestSweep();
    this.declaredSchedules.tick();
    this.pruner.tick();
  }

  /** Promotes due tasks after `delayMs`, without waiting for the next tick. */
  promoteIn(delayMs: number): void {
    this.timer.setAt(Math.max(performance.now() + delayMs, this.lastPromotedAt + MIN_PROMOTE_INTERVAL_MS));
  }

  resolveDependents(parentIds: string[]): void {
    this.resolver.addFinishedParents(parentIds);
  }

  reportActivity(): void {
    this.activityLoop.requestRun();
  }

  /** Stops all jobs but two: the dependents and the activity of the tasks that are still running are still handled. */
  stop(): void {
    const { promoteLoop, triggerLoop, rescueLoop, pruner, declaredSchedules } = this;
    this.timer.stop();
    for (const loop of [promoteLoop, triggerLoop, rescueLoop, pruner.loop, declaredSchedules.loop]) void loop.stop();
  }

  /** Resolves when the activity is written and the dependents of all settled tasks are resolved. */
  flush(): Promise<void> {
    this.reportActivity();
    return this.dependencies.conditions.waitUntil(() => this.activityLoop.isIdle && this.resolver.loop.isIdle);
  }

  private async promoteDueTasks(): Promise<void> {
    const { store, clock, typeStates } = this.dependencies;
    const isTick = this.tickPending;
    this.tickPending = false;
    // `runDue` takes an empty claim to mean that nothing is due, so it cannot wait for a rescan in the background.
    if (isTick) store.optimizations?.rescanReadyTasks?.(typeStates.keys().some((type) => clock.isSimulating(type)));
    const request = {
      declaredNames: this.declaredSchedules.names,
      limitedTypes: isTick ? this.limitedTypes : undefined,
    };
    const status = await store.maintenance.promoteDueTasks(request).catch((error: unknown) => {
      this.tickPending ||= isTick;
      throw error;
    });

    const { nextDueInMs = Infinity } = status;
    this.lastPromotedAt = performance.now();
    this.nextDueAt = this.lastPromotedAt + nextDueInMs;
    this.promoteIn(nextDueInMs);
    if (isTick) this.host.onPolled(status.hasLimitedTasks);
    if (status.hasMore) this.promoteLoop.requestRun();
    if (status.hasDueSchedules) this.triggerLoop.requestRun();
    if (status.hasBlockedTasks) this.resolver.loop.requestRun();
    if (status.hasExpiredWorkers) this.rescueLoop.requestRun();
  }

  private async triggerSchedules(): Promise<void> {
    if ((await triggerDueSchedules(this.dependencies.store.schedules, this.declaredSchedules.names)) === 0) return;
    this.triggerCount++;
    // The next status has the time of the next occurrences, and says whether more schedules are due.
    this.promoteLoop.requestRun();
  }

  /** A write that fails is not repeated, because it may have been applied. */
  private async writeActivity(): Promise<void> {
    const totals = this.host.activity.takeTotals();
    if (totals.length > 0) await this.dependencies.store.maintenance.recordActivity(totals).catch(noop);
  }
}
