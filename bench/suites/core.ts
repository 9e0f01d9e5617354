import { createRateMetric, type BenchmarkCase } from '../harness/benchmark-case.ts';
import { createOurCandidate, getNames, type Candidate } from '../harness/candidate.ts';
import {
  createBareLoopCandidate,
  createBullPostgresCandidate,
  createBullRedisCandidate,
  createGraphileCandidate,
  createPgBossCandidate,
  filterPostgresCandidates,
} from '../queues/peers.ts';
import { measureDrain, type Backlog } from '../scenarios/drain.ts';
import { measureEnqueue, type EnqueuePlan } from '../scenarios/enqueue.ts';
import {
  createLatencyMetrics,
  latencyScenario,
  retryLatenessScenario,
  scheduledLatenessScenario,
} from '../scenarios/latency.ts';

const emptyDrainPeers = [
  createGraphileCandidate(
    { concurrentJobs: 24, localQueueSize: 5000, batchDelay: 0 },
    {
      tasks: 300_000,
      alternatives: [
        { localQueueSize: 2000, concurrentJobs: 200 },
        { localQueueSize: 2000, batchDelay: 50 },
      ],
    },
  ),
  createPgBossCandidate(
    { batchSize: 5000, localConcurrency: 4, partition: true },
    { tasks: 150_000, alternatives: [{ localConcurrency: 2 }, { batchSize: 500 }] },
  ),
  createBullPostgresCandidate(
    { concurrency: 10 },
    { tasks: 5000, maxRounds: 1, alternatives: [{ concurrency: 50 }, { removeOnComplete: true }] },
  ),
  createBullRedisCandidate(
    { concurrency: 200, removeOnComplete: true },
    { tasks: 40_000, alternatives: [{ concurrency: 1000 }, { enableAutoPipelining: true }] },
  ),
];

export const emptyDrainCase: BenchmarkCase<Backlog> = {
  id: 'drain',
  title: 'Drain, empty handler',
  store: 'postgres',
  metrics: [createRateMetric({ minRatio: 2, relativeTo: getNames(emptyDrainPeers) })],
  candidates: [createOurCandidate({ tasks: 300_000 }), ...emptyDrainPeers] as Candidate<Backlog>[],
  measure: (trial) => measureDrain(trial),
};

const ownTransactionPeers = [
  createGraphileCandidate(
    { concurrentJobs: 24, localQueueSize: 1000, batchDelay: 50 },
    { tasks: 100_000, alternatives: [{ batchDelay: 0 }, { concurrentJobs: 200 }, { localQueueSize: 2000 }] },
  ),
  createPgBossCandidate(
    { batchSize: 500, localConcurrency: 4 },
    { tasks: 100_000, alternatives: [{ localConcurrency: 2 }, { batchSize: 2000, localConcurrency: 2 }] },
  ),
  createBullPostgresCandidate({ concurrency: 50 }, { tasks: 3000, maxRounds: 1, alternatives: [{ concurrency: 10 }] }),
  createBullRedisCandidate(
    { concurrency: 200, removeOnComplete: true },
    { tasks: 10_000, alternatives: [{ concurrency: 30 }, { enableAutoPipelining: true }] },
  ),
];
const pgBossTransactional = createPgBossCandidate(
  { transactional: true, batchSize: 2, localConcurrency: 8, partition: true },
  { name: 'pg-boss, transactional', tasks: 4000, alternatives: [{ localConcurrency: 4 }, { partition: false }] },
);

export const transactionDrainCase: BenchmarkCase<Backlog> = {
  id: 'transaction',
  title: 'Drain, one INSERT in a transaction per task',
  store: 'postgres',
  metrics: [
    createRateMetric(
      { minRatio: 1.3, relativeTo: getNames(ownTransactionPeers) },
      { minRatio: 5, relativeTo: [pgBossTransactional.name] },
    ),
  ],
  candidates: [
    createOurCandidate({ tasks: 100_000 }),
    ...ownTransactionPeers,
    pgBossTransactional,
    createBareLoopCandidate({ loops: 10 }, { tasks: 100_000 }),
    // TypeORM does not prepare statements, so this candidate sends the same statement as ours. No goal depends on it.
    createGraphileCandidate(
      { ...ownTransactionPeers[0]!.settings, unprepared: true },
      { name: 'graphile-worker, INSERT not prepared', tasks: 100_000 },
    ),
    // A single-statement handler can omit BEGIN and COMMIT. That is less work, so no goal depends on this candidate.
    createGraphileCandidate(
      { ...ownTransactionPeers[0]!.settings, autocommit: true },
      { name: 'graphile-worker, no transaction', tasks: 100_000, maxRounds: 1 },
    ),
  ] as Candidate<Backlog>[],
  measure: (trial) => measureDrain(trial, { writesBookings: true }),
};

const unpreparedAlternative = { alternatives: [{ preparedSql: false }] };
const transactionalEnqueuePeers = [
  createGraphileCandidate({ preparedSql: true }, unpreparedAlternative),
  createPgBossCandidate(
    { preparedSql: true, partition: true },
    { alternatives: [{ preparedSql: false }, { partition: false }] },
  ),
];
const postgresEnqueuePeers = [...transactionalEnqueuePeers, createBullPostgresCandidate({})];
const redisEnqueuePeer = createBullRedisCandidate({}, { alternatives: [{ enableAutoPipelining: true }] });

function createEnqueueCase(
  id: string,
  title: string,
  plan: EnqueuePlan,
  minRatio: number,
  comparedPeers: Candidate[],
  referencePeers: Candidate[] = [],
): BenchmarkCase {
  return {
    id,
    title,
    store: 'postgres',
    metrics: [createRateMetric({ minRatio, relativeTo: getNames(comparedPeers) })],
    candidates: [createOurCandidate(), ...comparedPeers, ...referencePeers],
    measure: (trial) => measureEnqueue(trial, plan),
  };
}

export const enqueueCases: BenchmarkCase[] = [
  createEnqueueCase('enqueue-32', 'Enqueue, 32 callers', { callers: 32, call: 'single' }, 2, [
    ...postgresEnqueuePeers,
    redisEnqueuePeer,
  ]),
  createEnqueueCase('enqueue-batches', 'Enqueue in batches of 1,000', { callers: 1, call: 'batch' }, 2, [
    ...postgresEnqueuePeers,
    redisEnqueuePeer,
  ]),
  createEnqueueCase('enqueue-1', 'Enqueue, one caller', { callers: 1, call: 'single' }, 1.5, postgresEnqueuePeers, [
    { ...redisEnqueuePeer, maxRounds: 1 },
  ]),
  createEnqueueCase(
    'enqueue-in-transaction',
    "Enqueue inside the caller's transaction",
    { callers: 1, call: 'transaction' },
    1.5,
    transactionalEnqueuePeers,
  ),
];

const latencyPeers = [
  createGraphileCandidate(
    { concurrentJobs: 4, preparedSql: true },
    { alternatives: [{ concurrentJobs: 1 }, { localQueueSize: 10, batchDelay: 0 }, { batchDelay: 50 }] },
  ),
  createPgBossCandidate(
    { notify: true, batchSize: 10, preparedSql: true, partition: true },
    { alternatives: [{ localConcurrency: 2 }, { partition: false }] },
  ),
  createBullPostgresCandidate({ concurrency: 1 }, { alternatives: [{ concurrency: 10 }] }),
  createBullRedisCandidate({ concurrency: 1 }, { maxRounds: 1, alternatives: [{ concurrency: 10 }] }),
];
const postgresLatencyPeerNames = getNames(filterPostgresCandidates(latencyPeers));

export const latencyCase: BenchmarkCase = {
  id: 'latency',
  title: 'Enqueue to handler start, between two processes',
  store: 'postgres',
  metrics: createLatencyMetrics(
    [{ minRatio: 1.5, relativeTo: postgresLatencyPeerNames }],
    [{ minRatio: 1, relativeTo: postgresLatencyPeerNames }],
  ),
  candidates: [createOurCandidate(), ...latencyPeers],
  ...latencyScenario,
};

/** graphile-worker and pg-boss detect a due task only by polling. */
const latenessPeers = [
  createGraphileCandidate({ concurrentJobs: 4, pollInterval: 10, preparedSql: true }),
  createPgBossCandidate({ notify: true, batchSize: 100, localConcurrency: 4 }),
  createBullPostgresCandidate({ concurrency: 10 }),
  createBullRedisCandidate({ concurrency: 10 }),
].map((peer) => ({ ...peer, maxRounds: 1 }));

const latenessDefaults = {
  store: 'postgres' as const,
  metrics: createLatencyMetrics([], [{ atMost: 50 }]),
  candidates: [createOurCandidate(), ...latenessPeers],
};

export const cases: BenchmarkCase[] = [
  emptyDrainCase,
  transactionDrainCase,
  ...enqueueCases,
  latencyCase,
  { id: 'scheduled', title: 'Lateness of a scheduled task', ...latenessDefaults, ...scheduledLatenessScenario },
  { id: 'retry', title: 'Lateness of a retry', ...latenessDefaults, ...retryLatenessScenario },
];
