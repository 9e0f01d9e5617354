import type { RunningTask, TaskTransaction } from '../../core/store/task-transaction.js';
import type { ClaimedTask } from '../../core/store/worker.store.js';
import type { Handler } from '../../handlers/handler.js';
import { type Span, startAttemptSpan } from '../../observability/tracing.js';
import type { TaskTypeState } from '../task-type-state.js';
import type { WorkerDependencies } from '../worker-dependencies.js';
import { ProgressWriter } from './progress-writer.js';

/** In `afterCommit`, the tasks have been passed to the settler, and the attempt keeps its slot for its callbacks. */
export type AttemptPhase = 'running' | 'rollingBack' | 'afterCommit' | 'done';

/** One call of a handler, for one task or a batch. The transaction, signal and progress are created on first use. */
export class Attempt implements RunningTask {
  phase: AttemptPhase = 'running';
  /** When the store last confirmed the claims, in epoch milliseconds on its clock. */
  confirmedAt: number;
  /** Undefined until the handler uses the transaction. */
  activeTransaction: TaskTransaction | undefined;
  progress: ProgressWriter | undefined;
  afterCommitCallbacks: Array<() => unknown> | undefined;
  span: Span | undefined;
  readonly handler: Handler;
  readonly worker: string;
  private abortController: AbortController | undefined;

  /** `startedAt` is on the `performance.now()` clock. `index` is the attempt's slot in `RunningAttempts`. */
  constructor(
    readonly dependencies: WorkerDependencies,
    readonly typeState: TaskTypeState,
    readonly claims: ClaimedTask[],
    readonly startedAt: number,
    readonly index: number,
  ) {
    this.handler = typeState.handler;
    this.worker = dependencies.identity.id;
    this.confirmedAt = claims[0]!.claimedAt;
  }

  get deadline(): number {
    return this.startedAt + this.handler.timeoutMs;
  }

  get transactional(): boolean {
    return this.handler.transactional;
  }

  get signal(): AbortSignal {
    return (this.abortController ??= new AbortController()).signal;
  }

  get transaction(): TaskTransaction {
    if (this.activeTransaction) return this.activeTransaction;
    const { worker, claims, transactional } = this;
    const { isolation } = this.handler;
    const transaction = this.dependencies.store.worker.createTransaction({ worker, claims, transactional, isolation });
    if (this.phase !== 'running') void transaction.rollback();
    return (this.activeTransaction = transaction);
  }

  enterPhase(phase: AttemptPhase): void {
    this.phase = phase;
  }

  confirmClaims(confirmedAt: number): void {
    this.confirmedAt = Math.max(this.confirmedAt, confirmedAt);
  }

  startSpan(): void {
    this.span = startAttemptSpan(this.claims);
  }

  reportProgress(json: string): void {
    if (this.phase !== 'running') return;
    (this.progress ??= new ProgressWriter(this.dependencies.store.worker, this.claims[0]!)).report(json);
  }

  addAfterCommit(callback: () => unknown): void {
    (this.afterCommitCallbacks ??= []).push(callback);
  }

  /** Returns each callback only once, although every task of a batch may ask for them. */
  takeAfterCommitCallbacks(): Array<() => unknown> {
    return this.afterCommitCallbacks?.splice(0) ?? [];
  }

  abortSignal(reason: Error): void {
    (this.abortController ??= new AbortController()).abort(reason);
  }
}
