import {
  createRateMetric,
  type BenchmarkCase,
  type Conditions,
  type Goal,
  type Metric,
} from '../harness/benchmark-case.ts';
import { createOurCandidate, getNames, type Candidate } from '../harness/candidate.ts';
import type { Store } from '../harness/database.ts';
import { createBullPostgresCandidate, createGraphileCandidate, createPgBossCandidate } from '../queues/peers.ts';
import { measureDrain, type Backlog } from '../scenarios/drain.ts';
import { measureIdleStatements, memoryScenario } from '../scenarios/footprint.ts';
import { measureLargeTables, type LargeTableParams } from '../scenarios/large-tables.ts';
import { scaleOutScenario } from '../scenarios/scale-out.ts';
import { measureSoak, measureSoakWithLongTransaction } from '../scenarios/soak.ts';
import { emptyDrainCase, enqueueCases, latencyCase, transactionDrainCase } from './core.ts';
import { cases as mongoCases } from './mongo.ts';
import * as workloads from '../scenarios/workloads.ts';

const createHigherIsBetterMetric = (key: string, label: string, unit: string, ...goals: Goal[]): Metric => ({
  key,
  label,
  unit,
  better: 'higher',
  goals,
});
const createLowerIsBetterMetric = (...args: Parameters<typeof createHigherIsBetterMetric>): Metric => ({
  ...createHigherIsBetterMetric(...args),
  better: 'lower',
});
const isPostgresPeer = ({ queue }: Candidate): boolean =>
  ['graphile-worker', 'pg-boss', 'bullmq-postgres'].includes(queue);

/** MongoDB runs a fifth as many tasks. */
const getBacklog = (store: Store, tasks: number): Backlog => ({ tasks: store === 'postgres' ? tasks : tasks / 5 });

function createLargeTableCase(store: Store, kind: LargeTableParams['kind']): BenchmarkCase<LargeTableParams> {
  const rowCount = store === 'postgres' ? 10_000_000 : 1_000_000;
  const createPercentMetric = (key: string, label: string): Metric =>
    createHigherIsBetterMetric(key, label, '% of the small-table rate', { atLeast: 80 });
  return {
    id: `large-table-${kind}`,
    title: `Drain with ${rowCount.toLocaleString('en-US')} ${kind} tasks`,
    store,
    metrics: [
      createHigherIsBetterMetric('small', 'small tables', 'tasks/s'),
      ...(store === 'postgres'
        ? [
            createPercentMetric('largePercent', 'before ANALYZE'),
            createPercentMetric('analyzedPercent', 'after ANALYZE'),
          ]
        : [
            createPercentMetric('largePercent', 'large collections'),
            createLowerIsBetterMetric('examined', 'examined', 'for each document used', { atMost: 1.5 }),
          ]),
    ],
    candidates: [createOurCandidate({ ...getBacklog(store, 150_000), kind, rowCount })],
    getExtraTimeoutSeconds: () => 900,
    measure: measureLargeTables,
  };
}

/** Creates a drain case for `workload`. If it has goals, a plain drain is added for comparison. */
function createWorkloadCase(
  store: Store,
  id: string,
  title: string,
  tasks: number,
  workload: workloads.Workload,
  peers: Candidate[] = [],
  ...goals: Goal[]
): BenchmarkCase<Backlog & { plain?: boolean }> {
  const size = getBacklog(store, tasks);
  const plainCandidates = goals.length > 0 ? [createOurCandidate({ ...size, plain: true }, 'ours, plain')] : [];
  const comparedPeers = store === 'postgres' ? peers.map((peer) => ({ ...peer, params: size })) : [];
  return {
    id,
    title,
    store,
    metrics: [createRateMetric(...goals)],
    candidates: [createOurCandidate(size), ...plainCandidates, ...comparedPeers],
    measure: (trial) => (trial.params.plain ? measureDrain(trial) : workload(trial)),
  };
}

const mixedPeers = [
  createGraphileCandidate(
    { concurrentJobs: 200, localQueueSize: 2000, batchDelay: 0 },
    { alternatives: [{ localQueueSize: 500 }] },
  ),
  createPgBossCandidate({ batchSize: 1000, localConcurrency: 8 }, { alternatives: [{ batchSize: 500 }] }),
];
const failingPeers = [
  createGraphileCandidate(
    { concurrentJobs: 24, localQueueSize: 500, batchDelay: 0 },
    { alternatives: [{ localQueueSize: 100 }] },
  ),
  createPgBossCandidate({ batchSize: 500, localConcurrency: 4 }, { alternatives: [{ batchSize: 2000 }] }),
];
const smallBatchPeers = [
  createGraphileCandidate({ concurrentJobs: 24, localQueueSize: 50, batchDelay: 0 }),
  createPgBossCandidate({ batchSize: 25, localConcurrency: 4 }),
];
const soakPeers = [
  createGraphileCandidate({ concurrentJobs: 24, localQueueSize: 500, batchDelay: 0, preparedSql: true }),
  createPgBossCandidate({ batchSize: 500, localConcurrency: 2, notify: true, preparedSql: true }),
  // BullMQ's retention by age deadlocks when jobs finish concurrently, so this candidate keeps no history.
  createBullPostgresCandidate({ concurrency: 10, removeOnComplete: true }),
];
const soakLimits = {
  maxRounds: 1,
  getExtraTimeoutSeconds: ({ soakSeconds }: { soakSeconds: number }) => soakSeconds * 1.5,
};

function createCases(store: Store): BenchmarkCase[] {
  const targetRate = getBacklog(store, 10_000).tasks;
  const relativeUnit = '% of the second quarter';
  return [
    ...(['waiting', 'future', 'finished'] as const).map((kind) => createLargeTableCase(store, kind)),
    createWorkloadCase(store, 'many-types', 'Drain of 200 task types', 150_000, workloads.measureManyTypes, [], {
      minRatio: 0.8,
      relativeTo: ['ours, plain'],
    }),
    {
      id: 'scale-out',
      title: 'Four worker processes on 50 ms handlers',
      store,
      metrics: [
        createRateMetric({ minRatio: 3.8, relativeTo: ['one process'] }),
        createHigherIsBetterMetric('evenness', 'the least busy process', '% of an even share', { atLeast: 90 }),
      ],
      candidates: [createOurCandidate({ processes: 4 }), createOurCandidate({ processes: 1 }, 'one process')],
      ...scaleOutScenario,
    },
    createWorkloadCase(
      store,
      'mixed-durations',
      'Drain, one task in a hundred takes 50 ms',
      60_000,
      workloads.measureMixedDurations,
      mixedPeers,
    ),
    createWorkloadCase(
      store,
      'large-payloads',
      'Drain, 100 KB payloads',
      3000,
      workloads.measureLargePayloads,
      smallBatchPeers,
    ),
    createWorkloadCase(
      store,
      'failing',
      'Drain, half the tasks fail',
      20_000,
      workloads.measureFailingTasks,
      failingPeers,
    ),
    createWorkloadCase(store, 'dto', 'Drain, payloads checked by a DTO', 100_000, workloads.measureValidatedPayloads),
    createWorkloadCase(store, 'tracing', 'Drain, every task traced', 100_000, workloads.measureTracedTasks),
    {
      id: 'memory',
      title: "A worker's peak heap",
      store,
      metrics: [
        createLowerIsBetterMetric('aboveBare', 'above a bare Nest app', 'MB', { atMost: 50 }),
        createLowerIsBetterMetric('growth', 'growth with ten times the backlog', 'MB', { atMost: 5 }),
      ],
      candidates: [createOurCandidate(getBacklog(store, 1_500_000))],
      maxRounds: 1,
      ...memoryScenario,
    },
    {
      id: 'idle',
      title: 'An idle worker with 200 types',
      store,
      metrics: [{ key: 'statements', unit: 'statements/s', better: 'lower', goals: [{ atMost: 3 }] }],
      candidates: [createOurCandidate({ types: 200 })],
      conditions: { postgres: { 'pg_stat_statements.track': 'top' } },
      maxRounds: 1,
      measure: measureIdleStatements,
    },
    {
      id: 'soak',
      title: `A steady ${targetRate.toLocaleString('en-US')} tasks a second with retention on, last quarter`,
      store,
      metrics: [
        createHigherIsBetterMetric('rate', 'rate', 'tasks/s'),
        createHigherIsBetterMetric('ratePercent', 'rate', relativeUnit, { atLeast: 95 }),
        createLowerIsBetterMetric('heapPercent', 'heap', relativeUnit, { atMost: 110 }),
        createLowerIsBetterMetric('sizePercent', 'database size', relativeUnit, { atMost: 120 }),
      ],
      candidates: [createOurCandidate()],
      ...soakLimits,
      measure: (trial) => measureSoak(trial, targetRate),
    },
  ];
}

const longTransactionCase: BenchmarkCase = {
  id: 'long-transaction',
  title: 'A steady 10,000 tasks a second while another session holds a transaction open',
  store: 'postgres',
  metrics: [
    createHigherIsBetterMetric('blockedRate', 'just before it ends', 'tasks/s'),
    createHigherIsBetterMetric('blockedPercent', 'just before it ends', '% of the rate before', {
      minRatio: 1,
      relativeTo: getNames(soakPeers),
    }),
    createHigherIsBetterMetric('recoveredPercent', 'afterwards', '% of the rate before', { atLeast: 95 }),
  ],
  candidates: [createOurCandidate(), ...soakPeers],
  ...soakLimits,
  measure: (trial) => measureSoakWithLongTransaction(trial, 10_000),
};

/** Repeats a case under `conditions`. The goal is to match or exceed every peer on the same store. */
function deriveCase(
  idPrefix: string,
  titleSuffix: string,
  conditions: Conditions,
  benchmarkCase: BenchmarkCase,
): BenchmarkCase {
  const comparedPeers = benchmarkCase.candidates.filter((candidate) =>
    benchmarkCase.store === 'mongo'
      ? candidate.queue !== 'ours'
      : isPostgresPeer(candidate) && !candidate.settings?.autocommit && !candidate.settings?.unprepared,
  );
  const relativeTo = getNames(
    comparedPeers.filter(({ queue, settings }) => queue !== 'bare' && !settings?.partitioned),
  );
  const backlogFactor = benchmarkCase.id === 'transaction' ? 0.15 : 1;
  return {
    ...benchmarkCase,
    id: `${idPrefix}-${benchmarkCase.id}`,
    title: `${benchmarkCase.title}, ${titleSuffix}`,
    conditions,
    metrics: benchmarkCase.metrics.map((metric) => ({
      ...metric,
      goals: relativeTo.length > 0 ? [{ minRatio: 1, relativeTo }] : [],
    })),
    candidates: [benchmarkCase.candidates[0]!, ...comparedPeers].map((candidate) => {
      const size = candidate.params as Backlog | undefined;
      return { ...candidate, params: size && { tasks: size.tasks * backlogFactor } };
    }),
  };
}

const postgresCoreCases = [emptyDrainCase, transactionDrainCase, ...enqueueCases, latencyCase];
const addNetworkLatency = (benchmarkCase: BenchmarkCase): BenchmarkCase =>
  deriveCase('network-latency', 'with the database 1 ms away in each direction', { proxyDelayMs: 1 }, benchmarkCase);
// With `commit_siblings` 0, every WAL flush waits and concurrent commits share it, which simulates a slow disk.
const addCommitLatency = (benchmarkCase: BenchmarkCase): BenchmarkCase =>
  deriveCase(
    'commit-latency',
    'with commits of 2 ms',
    { postgres: { commit_delay: 2000, commit_siblings: 0 } },
    benchmarkCase,
  );

export const cases: BenchmarkCase[] = [
  ...postgresCoreCases.map(addNetworkLatency),
  ...postgresCoreCases.map(addCommitLatency),
  createWorkloadCase(
    'postgres',
    'repository-save',
    'Drain, save() on an injected repository',
    8000,
    workloads.measureRepositorySave,
  ),
  ...createCases('postgres'),
  longTransactionCase,
  ...mongoCases.map(addNetworkLatency),
  ...createCases('mongo'),
];
