import { createRateMetric, type BenchmarkCase, type Goal, type Metric } from '../harness/benchmark-case.ts';
import { createOurCandidate, getNames, type Candidate } from '../harness/candidate.ts';
import type { Store } from '../harness/database.ts';
import { createGraphileCandidate, createPgBossCandidate } from '../queues/peers.ts';
import { measureBlockedDrain, type BlockedBacklog } from '../scenarios/blocked.ts';
import { measureEnqueue } from '../scenarios/enqueue.ts';
import { BATCH_SIZE, measureBatchDrain, measureOrderedDrain, measurePlainDrain } from '../scenarios/flow.ts';
import { measureFanIn, measureSchedules } from '../scenarios/linear-scaling.ts';

const batchPeers = [
  createPgBossCandidate(
    { transactional: true, localConcurrency: 4, partition: true },
    { name: 'pg-boss, transactional', tasks: 50_000, alternatives: [{ localConcurrency: 2 }, { partition: false }] },
  ),
];
const orderedPeers = [
  createGraphileCandidate(
    { concurrentJobs: 24, localQueueSize: 500, batchDelay: 0, pollInterval: 10 },
    { tasks: 200_000, alternatives: [{ localQueueSize: 100 }, { localQueueSize: 1000, concurrentJobs: 200 }] },
  ),
  createPgBossCandidate(
    { batchSize: 1000, localConcurrency: 1 },
    {
      tasks: 20_000,
      alternatives: [{ batchSize: 500 }, { partition: true }, { batchSize: 250, localConcurrency: 2 }],
    },
  ),
];
const fewGroups = { tasks: 10_000, groups: 10 };
const fewOrderedPeers = [
  createGraphileCandidate(
    { concurrentJobs: 10, localQueueSize: 5, batchDelay: 0, pollInterval: 1 },
    { params: fewGroups, alternatives: [{ localQueueSize: 10 }, { localQueueSize: 500 }, { batchDelay: -1 }] },
  ),
  createPgBossCandidate(
    { batchSize: 10, localConcurrency: 1 },
    {
      params: { ...fewGroups, tasks: 1_000 },
      alternatives: [{ batchSize: 5, localConcurrency: 2 }, { batchSize: 1000 }, { partition: true }],
    },
  ),
];
const manyGroups = { tasks: 100_000, groups: 5_000 };
const manyOrderedPeers = [
  createGraphileCandidate(
    { concurrentJobs: 24, localQueueSize: 2500, batchDelay: 0, pollInterval: 10 },
    { params: manyGroups, alternatives: [{ localQueueSize: 500 }, { localQueueSize: 2000 }] },
  ),
  createPgBossCandidate(
    { batchSize: 5000, localConcurrency: 1, partition: true },
    { params: { ...manyGroups, tasks: 20_000 }, alternatives: [{ batchSize: 1000 }, { partition: false }] },
  ),
];
const keyedPeers = [
  createGraphileCandidate({ preparedSql: true }, { alternatives: [{ preparedSql: false }] }),
  createPgBossCandidate({ preparedSql: true, partition: true }, { alternatives: [{ preparedSql: false }] }),
];

function createCases(store: Store): BenchmarkCase[] {
  const isPostgres = store === 'postgres';
  const getBacklog = (tasks: number): { tasks: number } => ({ tasks: isPostgres ? tasks : tasks / 5 });
  /** Goals and peers apply only to PostgreSQL. MongoDB results are reported without a goal. */
  const selectGoals = (...goals: Goal[]): Goal[] => (isPostgres ? goals : []);
  const compareWithPeers = (
    peers: Candidate[],
    params?: unknown,
  ): Pick<BenchmarkCase, 'store' | 'metrics' | 'candidates'> => ({
    store,
    metrics: [createRateMetric(...selectGoals({ minRatio: 2, relativeTo: getNames(peers) }))],
    candidates: [createOurCandidate(params), ...(isPostgres ? peers : [])],
  });
  const createOrderedCase = (id: string, { tasks, groups }: typeof fewGroups, peers: Candidate[]): BenchmarkCase => ({
    id,
    title: `Drain of ${groups.toLocaleString('en')} ordered groups`,
    ...compareWithPeers(peers, { ...getBacklog(tasks), groups }),
    metrics: [createRateMetric()],
    measure: measureOrderedDrain,
  });
  const createBlockedCase = (
    id: string,
    title: string,
    base: BlockedBacklog,
    causes: BlockedBacklog['blockedBy'][],
  ): BenchmarkCase<BlockedBacklog> => {
    const blocked = causes.map((blockedBy) => createOurCandidate({ ...base, blockedBy }, `blocked by a ${blockedBy}`));
    return {
      id,
      title,
      store,
      metrics: [
        createRateMetric(
          ...selectGoals(
            ...blocked.map(({ name }) => ({ candidateName: name, minRatio: 0.8, relativeTo: ['none blocked'] })),
          ),
        ),
      ],
      candidates: [createOurCandidate(base, 'none blocked'), ...blocked],
      measure: measureBlockedDrain,
    };
  };
  /** The goal is linear scaling: at 10 times the size, the cost per item rises by at most 25%. */
  const compareWithSmallerSize = (
    tasks: number,
    createLabel: string,
    runLabel: string,
  ): Pick<BenchmarkCase, 'store' | 'metrics' | 'candidates'> => ({
    store,
    metrics: Object.entries({ create: createLabel, run: runLabel }).map(([key, label]): Metric => ({
      key,
      label,
      unit: 'µs each',
      better: 'lower',
      goals: selectGoals({ minRatio: 0.8, relativeTo: ['a tenth as many'] }),
    })),
    candidates: [createOurCandidate({ tasks }), createOurCandidate({ tasks: tasks / 10 }, 'a tenth as many')],
  });

  return [
    {
      id: 'unused-features',
      title: 'Drain of plain tasks, on a worker that has handlers for every feature',
      store,
      metrics: [createRateMetric(...selectGoals({ minRatio: 0.95, relativeTo: ['plain handler only'] }))],
      candidates: [
        createOurCandidate({ ...getBacklog(150_000), features: true }),
        createOurCandidate(getBacklog(150_000), 'plain handler only'),
      ],
      measure: measurePlainDrain,
    },
    {
      id: 'batch',
      title: `Batches of ${BATCH_SIZE}, writing a row for each task`,
      ...compareWithPeers(batchPeers, getBacklog(50_000)),
      measure: measureBatchDrain,
    },
    {
      id: 'ordered-1000',
      title: 'Drain of 1,000 ordered groups',
      ...compareWithPeers(orderedPeers, getBacklog(200_000)),
      measure: measureOrderedDrain,
    },
    createOrderedCase('ordered-10', fewGroups, fewOrderedPeers),
    createOrderedCase('ordered-5000', manyGroups, manyOrderedPeers),
    {
      id: 'keyed',
      title: 'Enqueue with a unique key, 32 callers, one in four a duplicate',
      ...compareWithPeers(keyedPeers),
      measure: (trial) => measureEnqueue(trial, { callers: 32, call: 'keyed' }),
    },
    createBlockedCase('blocked', 'Drain with 100,000 blocked tasks of another type', getBacklog(100_000), [
      'group',
      'rate limit',
      'pause',
      'parent',
    ]),
    createBlockedCase(
      'blocked-same-type',
      'Drain of ordered groups with 100,000 tasks in a blocked group',
      { ...getBacklog(20_000), sameType: true },
      ['group'],
    ),
    {
      id: 'fan-in',
      title: 'A fan-in of 100,000 parents',
      ...compareWithSmallerSize(100_000, 'enqueue', 'drain'),
      measure: measureFanIn,
    },
    {
      id: 'schedules',
      title: '10,000 run-time schedules',
      ...compareWithSmallerSize(10_000, 'create', 'trigger and run'),
      measure: measureSchedules,
    },
  ];
}

export const cases: BenchmarkCase[] = [...createCases('postgres'), ...createCases('mongo')];
