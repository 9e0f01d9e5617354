import { waitAtMost } from '../core/deadline-timer.js';
import { TaskQueueError } from '../core/errors.js';
import type { QueueNotification } from '../core/notifier.js';
import type { QueueRuntime } from '../core/queue-runtime.js';
import type { Handler } from '../handlers/handler.js';
import { ActivityCounter } from './activity-counter.js';
import { Claimer } from './claim/claimer.js';
import { ConditionWaiter } from './condition-waiter.js';
import { LoopSupervisor } from './loop-supervisor.js';
import { Heartbeat } from './maintenance/heartbeat.js';
import { MaintenanceRunner } from './maintenance/maintenance-runner.js';
import { Dispatcher } from './run/dispatcher.js';
import { Settler } from './settle/settler.js';
import { TaskTypeState } from './task-type-state.js';
import { DEREGISTER_TIMEOUT_MS, IDLE_RECONCILE_HEARTBEATS } from './tuning.js';
import type { WorkerDependencies } from './worker-dependencies.js';
import { WorkerIdentity } from './worker-identity.js';

/** Connects the three transactions to each other, to the heartbeat and to maintenance. */
export class Worker {
  readonly dependencies: WorkerDependencies;
  readonly claimer: Claimer;
  readonly maintenance: MaintenanceRunner;
  private readonly dispatcher: Dispatcher;
  private readonly settler: Settler;
  private readonly heartbeat: Heartbeat;
  private readonly typeStates: TaskTypeState[];
  private readonly stopListening: () => Promise<void>;
  private isStarted = false;
  private draining: Promise<void> | undefined;
  private idleHeartbeatCount = 0;
  private claimCountAtLastHeartbeat = 0;

  /** `runtime` must be open. A temporary worker lives for one `runDue`, which may be shorter than a lease. */
  constructor(runtime: QueueRuntime, handlers: Handler[], { isTemporary }: { isTemporary: boolean }) {
    const dependencies = (this.dependencies = createDependencies(runtime, handlers));
    this.typeStates = [...dependencies.typeStates.values()];
    const activity = new ActivityCounter();

    // Transaction 3 moves a task to COMPLETED, to ERROR or back to PENDING.
    this.settler = new Settler(dependencies, {
      onClaimEnded: (task, isCompleted) => this.claimer.freeLimit(task, isCompleted),
      onCapacityFreed: () => this.claimer.requestClaim(),
      onParentsFinished: (ids) => this.maintenance.resolveDependents(ids),
      onTaskDelayed: (delayMs) => this.maintenance.promoteIn(delayMs),
    });
    // Transaction 2 runs the handler.
    this.dispatcher = new Dispatcher(dependencies, this.settler, activity, () => this.claimer.requestClaim());
    // Transaction 1 moves tasks from PENDING to PROCESSING.
    this.claimer = new Claimer(dependencies, this.dispatcher, this.settler);

    this.heartbeat = new Heartbeat(dependencies, {
      getRunningCount: () => this.dispatcher.running.size,
      onLeaseRevoked: () => this.abandonTasks(),
      onHeartbeat: () => this.onHeartbeat(),
    });
    this.maintenance = new MaintenanceRunner(dependencies, {
      settler: this.settler,
      activity,
      getHealthyDurationMs: () => (isTemporary ? Infinity : this.heartbeat.healthyDurationMs),
      onPolled: (hasLimitedTasks) =>
        this.markReady(this.typeStates.filter(({ hasLimits }) => hasLimitedTasks || !hasLimits)),
    });
    this.stopListening = dependencies.store.worker.listen((notification) => this.onNotification(notification));
  }

  get isClosed(): boolean {
    return this.dispatcher.isClosed;
  }

  async start(): Promise<void> {
    await this.heartbeat.start();
    await this.maintenance.start();
    this.isStarted = true;
  }

  /** Polls the store for due tasks, ready tasks and maintenance work. */
  tick(): void {
    this.maintenance.tick();
  }

  /** Stops claiming, releases the tasks that have not started, and gives running handlers until `shutdownTimeout`. */
  drain(): Promise<void> {
    return (this.draining ??= this.shutDown());
  }

  private async shutDown(): Promise<void> {
    const { dispatcher } = this;
    const { conditions, loops, settings } = this.dependencies;
    dispatcher.close();
    this.maintenance.stop();
    conditions.check();
    const handlersEnded = conditions.waitUntil(() => dispatcher.running.size === 0);
    await waitAtMost(settings.shutdownTimeoutMs, handlersEnded);
    const message = `The handler did not finish within shutdownTimeout (${settings.shutdownTimeoutMs} ms) after the worker shut down.`;
    dispatcher.abortAll(new TaskQueueError('ATTEMPT_ENDED', message));

    const deregistered = this.flushAndDeregister().catch((error: unknown) => loops.recordFailure(this, error));
    await waitAtMost(DEREGISTER_TIMEOUT_MS, deregistered);
    for (const part of [dispatcher, this.settler, this.claimer, this.heartbeat]) void part.stop();
    loops.stopAll();
    await this.stopListening();
  }

  private async flushAndDeregister(): Promise<void> {
    const { dispatcher, settler, claimer } = this;
    const { conditions, store, identity } = this.dependencies;
    claimer.requestReconcile();
    await conditions.waitUntil(() => dispatcher.running.size === 0 && settler.pendingCount === 0 && claimer.isIdle);
    await this.heartbeat.stop();
    await this.maintenance.flush();
    await store.maintenance.deregisterWorker(identity.id);
  }

  private markReady(typeStates: TaskTypeState[]): void {
    for (const typeState of typeStates) typeState.markReady();
    this.claimer.requestClaim();
  }

  private onNotification({ types, dueInMs, revoked, missed }: QueueNotification): void {
    // The first tick finds whatever was announced before the worker started.
    if (!this.isStarted) return;
    if (types?.length) this.markReady(types.flatMap((type) => this.dependencies.typeStates.get(type) ?? []));
    if (dueInMs !== undefined) this.maintenance.promoteIn(dueInMs);
    if ((revoked || missed) && this.dispatcher.ownedClaims.length > 0) this.claimer.requestReconcile();
    if (missed) this.tick();
  }

  private onHeartbeat(): void {
    const claimCount = this.typeStates.reduce((sum, typeState) => sum + typeState.claimCount, 0);
    const isBusy = claimCount !== this.claimCountAtLastHeartbeat || this.dispatcher.ownedClaims.length > 0;
    if (isBusy || ++this.idleHeartbeatCount % IDLE_RECONCILE_HEARTBEATS === 0) this.claimer.requestReconcile();
    this.claimCountAtLastHeartbeat = claimCount;
    this.maintenance.reportActivity();
  }

  private abandonTasks(): void {
    const { identity, settings } = this.dependencies;
    const message = `Worker ${identity.id} sent no heartbeat within lease (${settings.leaseMs} ms). Its claims were revoked.`;
    this.dispatcher.releaseUnstarted();
    this.dispatcher.abortAll(new TaskQueueError('ATTEMPT_ENDED', message));
  }
}

function createDependencies(runtime: QueueRuntime, handlers: Handler[]): WorkerDependencies {
  const { settings, events, clock, attemptStorage } = runtime;
  const { store, info } = runtime.opened!;
  const conditions = new ConditionWaiter();
  return {
    settings,
    events,
    clock,
    attemptStorage,
    store,
    installation: info.installation,
    identity: new WorkerIdentity(),
    loops: new LoopSupervisor(events, conditions),
    conditions,
    typeStates: new Map(handlers.map((handler) => [handler.type, new TaskTypeState(handler, settings.concurrency)])),
  };
}
