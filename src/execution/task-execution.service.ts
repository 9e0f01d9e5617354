import { Inject, Injectable } from '@nestjs/common';
import { InvalidInputError, TaskQueueError } from '../core/errors.js';
import type { TaskQueueEvents, TaskQueueListener } from '../core/events.js';
import { noop } from '../core/noop.js';
import { QueueRuntime } from '../core/queue-runtime.js';
import type { TaskType } from '../core/task.js';
import { type Instant, parseInstant } from '../core/validation/instant.js';
import { objectOf, parseTypes, suggestName } from '../core/validation/parsers.js';
import { HandlerRegistry } from '../handlers/handler-registry.js';
import { createHandlerConfigurationError } from '../handlers/handler.js';
import { runDue } from './run-due.js';
import { Worker } from './worker.js';

export interface RunDueOptions {
  /** Default: the types that this process executes. */
  types?: TaskType[];
  /** For tests. Also runs, without waiting, every task, retry and schedule that becomes due up to this time. */
  until?: Instant;
}

/** The injection token of the scheduler that calls the worker's tick. */
export abstract class TickScheduler {
  /** Returns a function that stops the ticks. */
  abstract start(cronTime: string, onTick: () => void): () => void;
}

const parseRunDueOptions = objectOf({ types: parseTypes, until: parseInstant });

/**
 * Executes tasks in three separate transactions. A cron job drives them, and a notification or a free slot starts them
 * without waiting for it.
 *
 * 1. Claim (`Claimer`): moves due tasks from PENDING to PROCESSING under a pessimistic lock.
 * 2. Business (`Executor`): commits the handler's writes together with the attempt's outcome, or rolls them back.
 * 3. Settle (`Settler`): moves the task to COMPLETED or, after a rollback, to PENDING or ERROR.
 */
@Injectable()
export class TaskExecutionService {
  private running: { worker: Worker; stopTick(): void } | undefined;
  /** The worker of a `runDue` call in a process that has no running worker. */
  private temporaryWorker: Worker | undefined;
  private starting: Promise<void> | undefined;
  private stopping: Promise<void> | undefined;
  private lastRun: Promise<unknown> = Promise.resolve();
  /** A `runDue` call ends when this changes, even if it has not begun by then. */
  private stopCount = 0;

  constructor(
    @Inject(QueueRuntime) private readonly runtime: QueueRuntime,
    @Inject(HandlerRegistry) private readonly handlers: HandlerRegistry,
    @Inject(TickScheduler) private readonly tickScheduler: TickScheduler,
  ) {}

  /** Starts the worker. The module calls this at boot, unless `worker` is false. */
  start(): Promise<void> {
    const { stopping, lastRun } = this;
    return (this.starting ??= this.runtime.runDetached(async () => {
      await Promise.all([stopping, lastRun]);
      const types = this.resolveTypes();
      if (types.length === 0) return;
      const worker = await this.startWorker(types, { isTemporary: false }).catch((error: unknown) => {
        this.starting = undefined;
        throw error;
      });
      this.running = { worker, stopTick: this.tickScheduler.start(this.runtime.settings.cron, () => worker.tick()) };
      worker.tick();
    }));
  }

  /** Stops claiming, releases the tasks that have not started, and gives running handlers until `shutdownTimeout`. */
  stop(): Promise<void> {
    const { starting, stopping, lastRun } = this;
    this.starting = undefined;
    this.stopCount++;
    return (this.stopping = this.runtime.runDetached(async () => {
      await Promise.allSettled([starting, stopping, this.temporaryWorker?.drain()]);
      const { running } = this;
      this.running = undefined;
      running?.stopTick();
      await Promise.all([running?.worker.drain(), lastRun]);
    }));
  }

  /** Runs every task that is due, and resolves when all are settled. It also works with `worker: false`. */
  async runDue(options: RunDueOptions = {}): Promise<void> {
    const parsed = parseRunDueOptions(options, '');
    const types = this.resolveTypes(parsed.types);
    if (this.runtime.attemptStorage.getStore()) {
      throw new TaskQueueError('WRONG_STATE', 'runDue would wait for the handler that calls it. Call it from outside.');
    }
    const { stopCount } = this;
    const isStopped = (): boolean => this.stopCount !== stopCount;
    const earlierCalls = Promise.allSettled([this.lastRun, this.starting, this.stopping]);
    const run = earlierCalls.then(() => this.runtime.runDetached(() => this.runOnce(types, parsed.until, isStopped)));
    this.lastRun = run.catch(noop);
    return run;
  }

  /** Listens to the events of this process. Returns a function that removes the listener. */
  on<E extends keyof TaskQueueEvents>(event: E, listener: TaskQueueListener<E>): () => void {
    return this.runtime.events.on(event, listener);
  }

  private async runOnce(types: string[], until: Date | undefined, isStopped: () => boolean): Promise<void> {
    if (isStopped()) return;
    if (this.running) {
      const { worker } = this.running;
      const excluded = types.find((type) => !worker.dependencies.typeStates.has(type));
      if (excluded === undefined) return runDue(worker, types, until);
      throw new InvalidInputError('types', `contains "${excluded}", which the module's types option excludes.`);
    }
    const worker = (this.temporaryWorker = await this.startWorker(types, { isTemporary: true }));
    try {
      if (!isStopped()) await runDue(worker, types, until);
    } finally {
      await worker.drain();
      this.temporaryWorker = undefined;
    }
  }

  private async startWorker(types: string[], options: { isTemporary: boolean }): Promise<Worker> {
    await this.runtime.open();
    const { transactionsUnavailable } = this.runtime.opened!.info;
    const handlers = types.map((type) => this.handlers.byType.get(type)!);
    const transactionalHandler = handlers.find(({ transactional }) => transactional);
    if (transactionalHandler && transactionsUnavailable) {
      throw createHandlerConfigurationError(transactionalHandler, transactionsUnavailable);
    }

    const worker = new Worker(this.runtime, handlers, options);
    await worker.start().catch(async (error: unknown) => {
      await worker.drain();
      throw error;
    });
    return worker;
  }

  private resolveTypes(types: string[] | undefined = this.runtime.settings.types): string[] {
    const knownTypes = [...this.handlers.byType.keys()];
    const unknownType = types?.find((type) => !knownTypes.includes(type));
    if (unknownType === undefined) return [...new Set(types ?? knownTypes)];
    const hint = knownTypes.length > 0 ? suggestName(unknownType, knownTypes) : 'This app has none.';
    throw new InvalidInputError('types', `contains "${unknownType}", which has no @TaskHandler. ${hint}`);
  }
}
