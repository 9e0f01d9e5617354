import { setTimeout as sleep } from 'node:timers/promises';
import type { BenchmarkCase } from '../harness/benchmark-case.ts';
import { HARNESS_APP_NAME } from '../harness/database.ts';
import type { Measurements } from '../harness/statistics.ts';
import type { Trial } from '../harness/trial.ts';
import { createEmptyHandlers, enqueueBacklog, type Backlog } from './drain.ts';
import { createTypeNames, ExecutionTracker } from './tasks.ts';

const SAMPLE_INTERVAL_MS = 100;
const WARM_UP_MS = 2000;
const IDLE_MS = 10_000;

/** Returns the live heap after a full garbage collection, including buffers. */
export function measureHeapMegabytes(): number {
  gc!();
  const { heapUsed, external } = process.memoryUsage();
  return (heapUsed + external) / 2 ** 20;
}

/** Measures a worker's peak heap for two backlogs that differ by a factor of 10, each in its own process. */
export const memoryScenario: Pick<BenchmarkCase<Backlog>, 'measure' | 'prepareSubprocess'> = {
  async measure(trial) {
    const measurePeakHeap = async (tasks: number): Promise<number> => {
      await enqueueBacklog(trial, tasks);
      return (await (await trial.fork(String(tasks)))()).heap!;
    };
    const bareAppHeap = (await (await trial.fork('bare'))()).heap!;
    const smallBacklogHeap = await measurePeakHeap(trial.applyScale(trial.params.tasks / 10));
    const largeBacklogHeap = await measurePeakHeap(trial.applyScale(trial.params.tasks));
    return { aboveBare: largeBacklogHeap - bareAppHeap, growth: largeBacklogHeap - smallBacklogHeap };
  },

  prepareSubprocess: async (trial, role) => async () => {
    if (role === 'bare') {
      await (await import('../queues/ours/nest-app.ts')).startApp(trial.getQueueOptions());
      return { heap: measureHeapMegabytes() };
    }
    const tracker = new ExecutionTracker(Number(role));
    const worker = await trial.openQueue({ work: createEmptyHandlers(tracker) });
    let heap = 0;
    do {
      heap = Math.max(heap, measureHeapMegabytes());
      await sleep(SAMPLE_INTERVAL_MS);
    } while (tracker.endedCount < tracker.count);
    await worker.close();
    tracker.assertRanOnce();
    return { heap };
  },
};

/** Measures the statements or commands per second that an idle worker sends. */
export async function measureIdleStatements(trial: Trial<{ types: number }>): Promise<Measurements> {
  const { database } = trial;
  const isPostgres = trial.config.store === 'postgres';
  const countStatements = async (): Promise<number> => {
    if (!isPostgres)
      return database.mongo.collection('system.profile').countDocuments({ appName: { $ne: HARNESS_APP_NAME } });
    const [row] = await database.query('SELECT sum(calls) AS calls FROM pg_stat_statements WHERE toplevel');
    return Number(row!.calls);
  };
  if (!isPostgres) {
    await database.mongo.createCollection('system.profile', { capped: true, size: 256 * 2 ** 20 });
    await database.mongo.command({ profile: 2 });
  }
  const worker = await trial.openQueue({ types: createTypeNames(trial.params.types), work: { run() {} } });
  await sleep(WARM_UP_MS);
  const bootStatementCount = await countStatements();
  if (bootStatementCount === 0)
    throw new Error('The database recorded 0 statements during boot. Expected statement tracking to be enabled.');
  const stopProfiles = await trial.startProfiles();
  const initialCount = trial.config.statements && isPostgres ? 0 : bootStatementCount;
  await sleep(trial.applyScale(IDLE_MS));
  const statements = ((await countStatements()) - initialCount) / (trial.applyScale(IDLE_MS) / 1000);
  await stopProfiles(1);
  await worker.close();
  if (!isPostgres) await database.mongo.command({ profile: 0 });
  return { statements };
}
