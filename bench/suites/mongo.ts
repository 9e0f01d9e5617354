import { createRateMetric, type BenchmarkCase } from '../harness/benchmark-case.ts';
import { createOurCandidate, getNames, type Candidate } from '../harness/candidate.ts';
import { createAgendaCandidate, createBareLoopCandidate, createFindAndUpdateCandidate } from '../queues/peers.ts';
import { measureDrain, type Backlog } from '../scenarios/drain.ts';
import { measureEnqueue, type EnqueuePlan } from '../scenarios/enqueue.ts';

// Agenda's `lockLimit` is far below the backlog size. Without a limit, Agenda claims every task before it starts the
// first handler, which is before the timer starts.
const drainPeers = [
  createAgendaCandidate(
    { processEvery: 50, concurrency: 50, lockLimit: 50, removeOnComplete: true, extraIndex: true },
    {
      tasks: 1000,
      alternatives: [
        { extraIndex: false },
        { processEvery: 5 },
        { concurrency: 200, lockLimit: 200 },
        { processEvery: 20 },
      ],
    },
  ),
  createFindAndUpdateCandidate({ loops: 3 }, { tasks: 2000, alternatives: [{ loops: 2 }, { loops: 10 }] }),
];

/**
 * Faster than the plain loop but not equivalent: a task can run only in the loop that it was assigned to at enqueue.
 */
const partitionedLoop = createFindAndUpdateCandidate(
  { loops: 30, partitioned: true },
  { name: 'findOneAndUpdate, a partition for each loop', tasks: 3000, maxRounds: 1 },
);

const emptyDrainCase: BenchmarkCase<Backlog> = {
  id: 'drain',
  title: 'Drain, empty handler',
  store: 'mongo',
  metrics: [createRateMetric({ minRatio: 10, relativeTo: getNames(drainPeers) })],
  candidates: [createOurCandidate({ tasks: 40_000 }), ...drainPeers, partitionedLoop] as Candidate<Backlog>[],
  measure: (trial) => measureDrain(trial),
};

const transactionDrainCase: BenchmarkCase<Backlog> = {
  id: 'transaction',
  title: 'Drain, one insert in a transaction per task',
  store: 'mongo',
  metrics: [createRateMetric()],
  candidates: [
    createOurCandidate({ tasks: 3000 }),
    createBareLoopCandidate({ loops: 25 }, { tasks: 3000, alternatives: [{ loops: 10 }] }),
  ] as Candidate<Backlog>[],
  measure: (trial) => measureDrain(trial, { writesBookings: true }),
};

const createEnqueueCase = (id: string, title: string, plan: EnqueuePlan): BenchmarkCase => ({
  id,
  title,
  store: 'mongo',
  metrics: [createRateMetric({ minRatio: 2, relativeTo: ['Agenda'] })],
  candidates: [createOurCandidate(), createAgendaCandidate({})],
  measure: (trial) => measureEnqueue(trial, plan),
});

export const cases: BenchmarkCase[] = [
  emptyDrainCase,
  transactionDrainCase,
  createEnqueueCase('enqueue-32', 'Enqueue, 32 callers', { callers: 32, call: 'single' }),
  createEnqueueCase('enqueue-batches', 'Enqueue in batches of 1,000', { callers: 1, call: 'batch' }),
  createEnqueueCase('enqueue-1', 'Enqueue, one caller', { callers: 1, call: 'single' }),
];
