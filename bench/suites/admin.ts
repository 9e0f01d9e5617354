import { createRateMetric, type BenchmarkCase, type Metric } from '../harness/benchmark-case.ts';
import { createOurCandidate } from '../harness/candidate.ts';
import type { Store } from '../harness/database.ts';
import type { Dataset } from '../scenarios/admin/dataset.ts';
import type { DashboardDrainParams } from '../scenarios/admin/with-workers.ts';
import type { Backlog } from '../scenarios/drain.ts';

// These modules are imported lazily, so that `--list` does not need a built package.
const importReads = () => import('../scenarios/admin/reads.ts');
const importWithWorkers = () => import('../scenarios/admin/with-workers.ts');
const importCli = () => import('../scenarios/admin/cli.ts');

const createDurationMetric = (key: string, label: string, atMost?: number): Metric => ({
  key,
  label,
  unit: 'ms',
  better: 'lower',
  goals: atMost === undefined ? [] : [{ atMost }],
});

const createReadsCase = (store: Store): BenchmarkCase<Dataset> => ({
  id: 'reads',
  title: 'Admin reads, with 5 million finished and 1 million waiting tasks of 200 types',
  store,
  metrics: [
    createDurationMetric('status', 'List by status', 100),
    createDurationMetric('type', 'List by type', 100),
    createDurationMetric('ref', 'List by ref or group', 100),
    createDurationMetric('task', 'One task', 100),
    createDurationMetric('stats', 'Stats', 100),
    createDurationMetric('failures', 'Failure groups', 100),
    createDurationMetric('search', 'A page of a search by error', 100),
    createDurationMetric('series', 'Charts, 15 minutes'),
    createDurationMetric('day', 'Charts, 24 hours'),
  ],
  candidates: [createOurCandidate({ finishedCount: 5_000_000, waitingCount: 1_000_000 })],
  maxRounds: 1,
  getExtraTimeoutSeconds: () => 900,
  measure: async (trial) => (await importReads()).measureReads(trial),
});

const createDashboardCase = (store: Store, tasks: number): BenchmarkCase<DashboardDrainParams> => ({
  id: 'dashboard',
  title: 'Drain, empty handler, with the dashboard open',
  store,
  metrics: [createRateMetric({ minRatio: 0.95, relativeTo: ['ours, closed'] })],
  candidates: [
    createOurCandidate({ tasks, dashboard: true }),
    createOurCandidate({ tasks, dashboard: false }, 'ours, closed'),
  ],
  measure: async (trial) => (await importWithWorkers()).measureDashboardDrain(trial),
  prepareSubprocess: async (trial) => (await importWithWorkers()).prepareDashboardPolling(trial),
});

const createRetryCase = (store: Store): BenchmarkCase<Backlog> => ({
  id: 'retry',
  title: 'Retry 100,000 tasks while a worker runs',
  store,
  metrics: [
    { ...createRateMetric(), label: 'Retried' },
    createDurationMetric('maxLatency', "Another task's longest wait", 1000),
  ],
  candidates: [createOurCandidate({ tasks: 100_000 })],
  getExtraTimeoutSeconds: () => 180,
  measure: async (trial) => (await importWithWorkers()).measureBulkRetry(trial),
  prepareSubprocess: async (trial) => (await importWithWorkers()).prepareBulkRetry(trial),
});

const createCliCase = (store: Store, tasks: number): BenchmarkCase<Backlog> => ({
  id: 'cli',
  title: `The CLI, with ${tasks.toLocaleString('en-US')} tasks`,
  store,
  metrics: [{ ...createRateMetric(), label: 'enqueue from JSON Lines' }, createDurationMetric('stats', 'stats')],
  candidates: [createOurCandidate({ tasks })],
  measure: async (trial) => (await importCli()).measureCli(trial),
});

/** Each drain is long enough for the dashboard to read several times. */
const DRAIN_TASKS = { postgres: 1_000_000, mongo: 200_000 };

export const cases: BenchmarkCase[] = (['postgres', 'mongo'] as const).flatMap((store) => [
  createReadsCase(store),
  createDashboardCase(store, DRAIN_TASKS[store]),
  createRetryCase(store),
  // The CLI enqueues a file in one transaction, which on MongoDB must fit in the server's cache.
  createCliCase(store, store === 'postgres' ? 200_000 : 50_000),
]);
