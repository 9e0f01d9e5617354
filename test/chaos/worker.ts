import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import {
  type BatchContext,
  type HandlerOptions,
  type TaskContext,
  TaskHandler,
  TaskRequestService,
} from 'nestjs-task-queue';
import { appendToLedger, bootStandalone } from '../support/standalone-app.ts';
import * as workload from './workload.ts';
import { getMicroseconds, type Payload, formatEntry } from './workload.ts';

const [url, sabotage] = process.argv.slice(2) as [string, workload.Sabotage?];
const unlessSabotaged = (options: HandlerOptions): HandlerOptions => (sabotage === 'limits' ? {} : options);

/** A `pauseMs` above 0 makes attempts overlap unless a limit prevents it. */
async function writeLedgerEntry(payload: Payload, task: TaskContext, pauseMs = 0): Promise<void> {
  const startedAt = getMicroseconds();
  if (pauseMs > 0) await sleep(pauseMs);
  await appendToLedger(url, task, [
    formatEntry({ ...payload, id: task.id, type: task.type, startedAt, endedAt: getMicroseconds() }),
  ]);
}

@Injectable()
class Handlers {
  constructor(private readonly tasks: TaskRequestService) {}

  @TaskHandler('plain')
  handlePlain(payload: Payload, task: TaskContext) {
    return writeLedgerEntry(payload, task);
  }

  /** A payload with the key `bad` fails its batch, which is bisected until that task fails in isolation. */
  @TaskHandler('batch', { batch: { size: workload.BATCH_SIZE } })
  async handleBatch(payloads: Payload[], batch: BatchContext) {
    const now = getMicroseconds();
    const entries = batch.tasks.map(({ id, type }, i) =>
      formatEntry({ ...payloads[i]!, id, type, startedAt: now, endedAt: now }),
    );
    await appendToLedger(url, batch, entries);
    if (payloads.some(({ key }) => key === 'bad')) throw new Error('bad payload');
  }

  @TaskHandler('flaky', { retries: 1, backoff: 20 })
  async handleFlaky(payload: Payload, task: TaskContext) {
    await writeLedgerEntry(payload, task);
    if (task.attempt === 1) throw new Error('first attempt');
  }

  @TaskHandler('failing', { onError: 'errorHandler' })
  async handleFailing(payload: Payload, task: TaskContext) {
    await writeLedgerEntry(payload, task);
    throw new Error('failing');
  }

  @TaskHandler('errorHandler')
  handleError({ taskId }: { taskId: string }, task: TaskContext) {
    return writeLedgerEntry({ sequence: 0, key: taskId }, task);
  }

  /** Returns at about its timeout, so that the commit races with the timeout. */
  @TaskHandler('nearTimeout', { timeout: workload.TIMEOUT_MS, retries: 1, backoff: 20 })
  async handleNearTimeout(payload: Payload, task: TaskContext) {
    const startedAt = performance.now();
    await writeLedgerEntry(payload, task);
    if (task.attempt === 1)
      await sleep(Math.max(0, startedAt + workload.TIMEOUT_MS - performance.now() - (payload.sequence % 5)));
  }

  /** Keeps its transaction open for up to 150 ms, so that faults and cancellations hit it. */
  @TaskHandler('slow')
  async handleSlow(payload: Payload, task: TaskContext) {
    await writeLedgerEntry(payload, task);
    await sleep(payload.sequence % 150);
  }

  @TaskHandler('spawner')
  async handleSpawner(payload: Payload, task: TaskContext) {
    await writeLedgerEntry(payload, task);
    await this.tasks.enqueue('spawned', { sequence: 0, key: task.id });
  }

  @TaskHandler('spawned')
  @TaskHandler('unique')
  @TaskHandler('child')
  @TaskHandler('rolledBack')
  handleImmediately(payload: Payload, task: TaskContext) {
    return writeLedgerEntry(payload, task);
  }

  @TaskHandler('parent')
  @TaskHandler('debounced')
  @TaskHandler('ordered', unlessSabotaged({ ordered: true }))
  @TaskHandler('limited', unlessSabotaged({ globalConcurrency: workload.GLOBAL_MAX }))
  @TaskHandler('groupLimited', unlessSabotaged({ globalConcurrency: { max: workload.GROUP_MAX, scope: 'group' } }))
  @TaskHandler('rated', unlessSabotaged({ rateLimit: workload.RATE }))
  handleWithPause(payload: Payload, task: TaskContext) {
    return writeLedgerEntry(payload, task, 5);
  }

  @TaskHandler('scheduled', { schedule: { cron: '* * * * * *' } })
  handleScheduled(_: unknown, task: TaskContext) {
    return writeLedgerEntry({ sequence: task.runAt.getTime() }, task, 5);
  }
}

process.on('disconnect', () => process.exit(1)).channel!.unref();
const retention = { completed: workload.RETENTION_MS, cancelled: workload.RETENTION_MS, error: workload.RETENTION_MS };
const options = { lease: workload.LEASE_MS, shutdownTimeout: 100, retention };
const { nest } = await bootStandalone(url, options, [Handlers]);
process.send!('ready');
// enableShutdownHooks() is not used, because it kills the process and would hide a leaked handle.
await once(process, 'SIGTERM');
await nest.close();
