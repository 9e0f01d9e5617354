// The app that the upgrade tests run as a child process. It is bundled with each release, so it uses only the public API
// of 0.1.0. The test calls its services over IPC: see app-process.ts.
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { type TaskContext, TaskExecutionService, TaskHandler, TaskRequestService } from 'nestjs-task-queue';
import { TaskAdminService } from 'nestjs-task-queue/admin';
import { appendToLedger, bootStandalone } from '../support/standalone-app.ts';

/** The payload of every task. It tells the handler what to do. */
export interface Instructions {
  /** The attempts up to this number throw after their write. */
  failureCount?: number;
  progress?: unknown;
  durationMs?: number;
  /** In 0.1.0, the handler waits after its write until the test calls `resumeHandlers`. */
  suspend?: boolean;
  /** In 0.1.0, the process kills itself between the commit and the settle. */
  crashAfterCommit?: boolean;
  /** Is copied to the ledger. */
  data?: unknown;
}

export interface LedgerEntry {
  id: string;
  type: string;
  group: string | null;
  release: string;
  data?: unknown;
  context?: unknown;
  /** The progress of the previous attempt. */
  lastProgress?: unknown;
  /** Microseconds on the monotonic clock, which all processes of a machine share. */
  startedAt: number;
  endedAt: number;
}

const [release, url, options] = process.argv.slice(2) as [string, string, string];
const resumed = Promise.withResolvers<void>();
const state = { suspendedIds: [] as string[], outageMessages: [] as string[] };

const getMicroseconds = () => Number(process.hrtime.bigint() / 1000n);

@Injectable()
class Handlers {
  @TaskHandler('plain', { backoff: '1h' })
  @TaskHandler('backlog')
  @TaskHandler('paused')
  @TaskHandler('crash')
  @TaskHandler('nonTransactional', { transactional: false })
  @TaskHandler('ordered', { ordered: true })
  @TaskHandler('limited', { globalConcurrency: 2 })
  @TaskHandler('rated', { rateLimit: { max: 5, per: '1h' } })
  @TaskHandler('declared', { schedule: { cron: '0 0 29 2 *', timeZone: 'Asia/Seoul', payload: {} } })
  async runTask({ failureCount = 0, ...instructions }: Instructions, task: TaskContext) {
    const { id, type, group, context, lastProgress } = task;
    const { data, progress, durationMs, suspend, crashAfterCommit } = instructions;
    const startedAt = getMicroseconds();
    if (progress !== undefined) task.progress(progress);
    if (durationMs) await sleep(durationMs);
    const entry = { id, type, group, release, data, context, lastProgress, startedAt, endedAt: getMicroseconds() };
    await appendToLedger(url, task, [JSON.stringify(entry)]);
    if (task.attempt <= failureCount) throw new Error(`Attempt ${task.attempt} failed`);
    if (release === '0.1.0' && crashAfterCommit) task.afterCommit(() => process.kill(process.pid, 'SIGKILL'));
    if (release === '0.1.0' && suspend) {
      state.suspendedIds.push(id);
      await resumed.promise;
    }
    return data;
  }
}

async function bootServices() {
  const context = { capture: () => `tenant of ${release}`, restore: (_value, _task, run) => run() };
  const { nest } = await bootStandalone(url, { context, ...JSON.parse(options) }, [Handlers, TaskAdminService]);
  const execution = nest.get(TaskExecutionService);
  execution.on('outage', ({ error }) => state.outageMessages.push(String(error)));
  const control = { getState: () => state, resumeHandlers: () => resumed.resolve(), close: () => nest.close() };
  return { control, execution, tasks: nest.get(TaskRequestService), admin: nest.get(TaskAdminService) };
}

let services: ReturnType<typeof bootServices> | undefined;
process.on('disconnect', () => process.exit());
// The first call boots the app, so that the test can load several processes and then boot them at the same time.
process.on('message', ({ callId, service, method, args }: any) => {
  void (services ??= bootServices())
    .then((booted) => booted[service][method](...args))
    .then(
      (result) => process.send!({ callId, result }),
      ({ code, message }) => process.send!({ callId, error: { code, message } }),
    );
});
process.send!({ callId: 0 });
