import { DeadlineTimer } from '../../core/deadline-timer.js';
import { TaskQueueError } from '../../core/errors.js';
import { createReleaseSettlement, isPoisonCandidate } from '../../core/retry-policy.js';
import { type Claim, getClaimKey } from '../../core/store/claim.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import type { ActivityCounter } from '../activity-counter.js';
import type { Settler } from '../settle/settler.js';
import { createTaskEvent } from '../task-event.js';
import type { TaskTypeState } from '../task-type-state.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import type { Attempt } from './attempt.js';
import { ClaimBuffer } from './claim-buffer.js';
import { Executor } from './executor.js';
import { Quarantine } from './quarantine.js';
import { RunningAttempts } from './running-attempts.js';

/** Buffers claimed tasks, starts them as slots become free, and enforces their timeouts. */
export class Dispatcher {
  readonly running: RunningAttempts;
  readonly nonEmptyBuffers = new Set<ClaimBuffer>();
  /** A closed dispatcher starts no more tasks, and releases those that it is given. */
  isClosed = false;
  /** Incremented whenever buffered tasks are released because they could not start in time. */
  prefetchTimeoutCount = 0;
  private readonly buffers = new Map<TaskTypeState, ClaimBuffer>();
  private readonly quarantine: Quarantine;
  private readonly executor: Executor;
  private readonly timer = new DeadlineTimer(() => this.onTimer());
  /** Counts down to the start after which half of the last claim has started, and the next claim is worthwhile. */
  private startsUntilRefill = 0;
  private isDispatching = false;

  constructor(
    private readonly dependencies: WorkerDependencies,
    private readonly settler: Settler,
    activity: ActivityCounter,
    private readonly onCapacityFreed: () => void,
  ) {
    this.running = new RunningAttempts(dependencies);
    this.executor = new Executor(dependencies, activity, {
      settle: (settlement, state) => settler.add(settlement, this.nonEmptyBuffers.size > 0 || state.expectsMoreTasks),
      bisectBatch: ({ typeState, claims }) => this.updateBuffer(typeState, (buffer) => buffer.bisectBatch(claims)),
      freeSlot: (attempt) => this.freeSlot(attempt),
    });
    this.quarantine = new Quarantine(dependencies, {
      isIdle: () => this.running.size === 0 && this.nonEmptyBuffers.size === 0 && settler.pendingCount === 0,
      startTask: (task) => this.startAttempt(dependencies.typeStates.get(task.type)!, [task], performance.now()),
      releaseClaims: (tasks) => this.releaseClaims(tasks),
      onEnded: onCapacityFreed,
    });
  }

  get isAccepting(): boolean {
    return !this.isClosed && !this.quarantine.isActive;
  }

  /** The claimed tasks that have not been passed to the settler. */
  get ownedClaims(): ClaimedTask[] {
    const running = this.running.list().flatMap(({ phase, claims }) => (phase === 'afterCommit' ? [] : claims));
    return [...running, ...this.nonEmptyBuffers.values().flatMap(({ tasks }) => tasks), ...this.quarantine.tasks];
  }

  getBuffer(typeState: TaskTypeState): ClaimBuffer {
    return this.buffers.getOrInsertComputed(typeState, () => new ClaimBuffer(typeState));
  }

  /** Buffers claimed tasks of one type, which must not start after `notAfter`. The caller then calls `dispatchTasks`. */
  accept(tasks: ClaimedTask[], notAfter: number): void {
    if (this.isClosed) return this.releaseClaims(tasks);
    const typeState = this.dependencies.typeStates.get(tasks[0]!.type)!;
    if (tasks.some(isPoisonCandidate)) {
      this.quarantine.add(tasks.filter(isPoisonCandidate));
      tasks = tasks.filter((task) => !isPoisonCandidate(task));
      if (tasks.length === 0) return;
    }
    this.updateBuffer(typeState, (buffer) => buffer.add(tasks, notAfter));
    this.startsUntilRefill = this.getBuffer(typeState).size / typeState.estimator.callSize / 2;
  }

  /** Starts buffered tasks while slots are free. */
  dispatchTasks(): void {
    // The synchronous part of a handler runs inside this method, and may cause a nested call.
    if (this.isDispatching) return;
    this.isDispatching = true;
    while (this.nonEmptyBuffers.size > 0 && this.running.size < this.dependencies.settings.concurrency) {
      const now = performance.now();
      const buffer = this.findNextBuffer(now);
      if (!buffer) break;
      if (buffer.expiresAt <= now) {
        this.releaseExpiredClaims(buffer, now);
        continue;
      }
      const tasks = buffer.takeCall();
      if (buffer.size === 0) this.nonEmptyBuffers.delete(buffer);
      this.startAttempt(buffer.typeState, tasks, now);
    }
    for (const buffer of this.nonEmptyBuffers) this.timer.setAt(buffer.expiresAt);
    this.isDispatching = false;
  }

  /** Returns the tasks that match `predicate` and have not started to PENDING. */
  releaseUnstarted(predicate: (task: ClaimedTask) => boolean = () => true): void {
    for (const { typeState } of this.nonEmptyBuffers) {
      this.updateBuffer(typeState, (buffer) => this.releaseClaims(buffer.remove(predicate)));
    }
    this.releaseClaims(this.quarantine.remove(predicate));
  }

  /** Ends every attempt as interrupted. */
  abortAll(reason: Error): void {
    for (const attempt of this.running.list()) this.executor.abort(attempt, reason, true);
  }

  /** Drops `revokedClaims`, which the store no longer has. The other claims were valid at `confirmedAt`. */
  revoke(revokedClaims: Claim[], confirmedAt: number): void {
    const revokedKeys = new Set(revokedClaims.map(getClaimKey));
    const isRevoked = (claim: Claim): boolean => revokedKeys.size > 0 && revokedKeys.has(getClaimKey(claim));
    if (revokedKeys.size > 0) this.releaseUnstarted(isRevoked);
    for (const attempt of this.running.list()) {
      const revoked = attempt.phase === 'running' ? attempt.claims.filter(isRevoked) : [];
      if (revoked.length === 0) {
        attempt.confirmClaims(confirmedAt);
        continue;
      }
      for (const task of revoked) this.dependencies.events.emit('revoked', createTaskEvent(task));
      const message = `Task ${revoked[0]!.id} was cancelled, or taken over by another worker.`;
      this.executor.abort(attempt, new TaskQueueError('ATTEMPT_ENDED', message), true);
    }
  }

  close(): void {
    this.isClosed = true;
    this.releaseUnstarted();
  }

  stop(): void {
    this.timer.stop();
    this.quarantine.stop();
  }

  /** Changes a buffer, and keeps `nonEmptyBuffers` in step with it. */
  private updateBuffer(typeState: TaskTypeState, update: (buffer: ClaimBuffer) => void): void {
    const buffer = this.getBuffer(typeState);
    update(buffer);
    if (buffer.size > 0) this.nonEmptyBuffers.add(buffer);
    else this.nonEmptyBuffers.delete(buffer);
  }

  private findNextBuffer(now: number): ClaimBuffer | undefined {
    let best: ClaimBuffer | undefined;
    for (const buffer of this.nonEmptyBuffers) {
      const { typeState } = buffer;
      const { batch, type } = typeState.handler;
      if (this.running.count(typeState) >= typeState.slotCount) continue;
      const startTime = batch ? buffer.getBatchStartTime(this.dependencies.clock.isSimulating(type)) : 0;
      if (now < startTime) this.timer.setAt(startTime);
      else if (!best || buffer.precedes(best)) best = buffer;
    }
    return best;
  }

  private startAttempt(typeState: TaskTypeState, tasks: ClaimedTask[], now: number): void {
    const attempt = this.running.create(typeState, tasks, now);
    this.startsUntilRefill--;
    this.timer.setAt(attempt.deadline);
    void this.executor.run(attempt);
  }

  private freeSlot(attempt: Attempt): void {
    const { settings, conditions } = this.dependencies;
    this.running.remove(attempt);
    // The attempt may have left the halves of a failed batch in its buffer.
    if (this.isClosed) this.releaseUnstarted();
    this.dispatchTasks();
    if (this.startsUntilRefill <= 0 || this.running.size < settings.concurrency) this.onCapacityFreed();
    conditions.check();
  }

  private onTimer(): void {
    const now = performance.now();
    for (const attempt of this.running.list()) {
      if (attempt.deadline > now) this.timer.setAt(attempt.deadline);
      else this.executor.abort(attempt, createTimeoutError(attempt.handler.timeoutMs), false);
    }
    this.dispatchTasks();
    for (const buffer of this.nonEmptyBuffers) if (buffer.expiresAt <= now) this.releaseExpiredClaims(buffer, now);
    this.dispatchTasks();
  }

  private releaseExpiredClaims({ typeState }: ClaimBuffer, now: number): void {
    this.updateBuffer(typeState, (buffer) => this.releaseClaims(buffer.takeExpired(now)));
    typeState.estimator.resetDuration();
    this.prefetchTimeoutCount++;
    this.onCapacityFreed();
  }

  private releaseClaims(tasks: ClaimedTask[]): void {
    for (const task of tasks) this.settler.add(createReleaseSettlement(task, this.dependencies.identity.id));
  }
}

function createTimeoutError(timeoutMs: number): TaskQueueError {
  const message = `The handler timed out after ${timeoutMs} ms. Raise its timeout option if it needs longer.`;
  return new TaskQueueError('TASK_TIMEOUT', message);
}
