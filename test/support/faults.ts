import type { ChildProcess } from 'node:child_process';
import { on } from 'node:events';
import { afterEach } from '@jest/globals';
import type { TaskQueueEvents, TaskQueueOptions } from 'nestjs-task-queue';
import type { Isolation } from '../../src/core/store/task-transaction.ts';
import type { ClaimedTask, HandlerSummary } from '../../src/core/store/worker.store.ts';
import { QueueRuntime } from '../../src/core/queue-runtime.ts';
import { startProxy } from '../../tools/servers/proxy.ts';
import { forkEntry } from './child-process.ts';
import type { QueueApp, TestStore } from './queue-app.ts';

/** A cron expression that does not occur during a test, for behaviour that must not depend on the tick. */
export const NO_TICK = '0 0 29 2 *';

export const getStore = ({ nest }: QueueApp) => nest.get(QueueRuntime).opened!.store;

export const getAttempts = async (app: QueueApp, id: string) => (await getStore(app).admin.inspect(id, 0))!.attempts;

export const getOutcomes = async (app: QueueApp, id: string) =>
  (await getAttempts(app, id)).map(({ outcome }) => outcome);

export async function enqueueAll({ tasks }: QueueApp, type: string, count: number, payload?: unknown) {
  const items = Array.from({ length: count }, (_, index) => ({ type, payload: payload ?? index }));
  return (await tasks.enqueueMany(items)).map(({ id }) => id);
}

export async function countByStatus(app: QueueApp, ids: string[], status: string) {
  return (await getStore(app).admin.getSummaries(ids)).filter((task) => task.status === status).length;
}

/** Returns an array to which every later event named `name` is appended. */
export function collectEvents<E extends keyof TaskQueueEvents>({ execution }: QueueApp, name: E) {
  const events: Array<TaskQueueEvents[E]> = [];
  execution.on(name, (event) => events.push(event));
  return events;
}

let manualWorkerCount = 0;

/** Registers a worker that the test drives call by call. It sends no heartbeat, so its lease expires after `leaseMs`. */
export async function createManualWorker(
  app: QueueApp,
  store: TestStore,
  leaseMs = 1,
  handlers: HandlerSummary[] = [],
) {
  const { worker: operations } = getStore(app);
  const worker = `manual-${++manualWorkerCount}`;
  await operations.register({ id: worker, leaseMs, concurrency: 1, handlers });
  return {
    id: worker,
    async claim(type: string, limit = 1) {
      const types = [{ type, limit, cost: 1 }];
      return (await operations.claim({ worker, types, budget: limit, inlineBytes: 1_000 })).tasks;
    },
    begin(task: ClaimedTask, isolation?: Isolation) {
      const transaction = operations.createTransaction({ worker, claims: [task], transactional: true, isolation });
      const handle = { manager: transaction.handle, session: transaction.handle } as any;
      return {
        manager: handle.manager,
        /** Writes `entry` to the ledger and commits. Resolves with whether the commit succeeded. */
        writeAndCommit: (entry: string, notAfter = task.claimedAt + 3_600_000) =>
          store
            .write(handle, entry)
            .then(() => transaction.commit([JSON.stringify(entry)], notAfter))
            .then(
              () => true,
              () => transaction.rollback().then(() => false),
            ),
      };
    },
  };
}

/** Provides proxies and worker processes that are stopped after each test. Call it in the `describe`. */
export function useFaults(store: TestStore) {
  const cleanups: Array<() => unknown> = [];
  afterEach(async () => {
    for (const cleanup of cleanups.splice(0)) await cleanup();
  });
  return {
    /** Also returns `app`, which connects directly, and `boot`, whose apps use the proxy and are closed before it stops. */
    async startProxy() {
      const app = await store.boot({ options: { worker: false } });
      const proxy = await startProxy(store.url);
      cleanups.push(proxy.stop);
      const boot: TestStore['boot'] = async (setup) => {
        const proxied = await store.boot({ ...setup, url: proxy.url });
        cleanups.unshift(() => (proxy.resumeTraffic(), proxied.close()));
        return proxied;
      };
      return { app, proxy, boot };
    },

    /** Starts a process that runs the handlers of `worker-process.ts`. */
    async forkWorker(options: TaskQueueOptions = {}, url = store.url) {
      const child = await forkEntry('test/support/worker-process.ts', {
        args: [url, JSON.stringify({ lease: 500, ...options })],
        execArgv: [],
        stdio: ['pipe', 'inherit', 'inherit', 'ipc'],
      });
      cleanups.unshift(() => child.kill('SIGKILL'));
      return observeProcess(child);
    },
  };
}

function observeProcess(child: ChildProcess) {
  const messages = on(child, 'message');
  return Object.assign(child, {
    exited: new Promise((resolve) => child.once('exit', (code, signal) => resolve(code ?? signal))),
    async waitForMessage(expected: string) {
      while ((await messages.next()).value![0] !== expected);
    },
  });
}
