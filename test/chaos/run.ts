import { setTimeout as sleep } from 'node:timers/promises';
import { bootStandalone } from '../support/standalone-app.ts';
import type { ChaosEnvironment } from './environment.ts';
import { auditRun, type AuditInput, type Violations } from './audit.ts';
import { FaultInjector } from './fault-injector.ts';
import { WorkerProcess } from './worker-process.ts';
import { Producer } from './producer.ts';
import { parseEntry, type Sabotage } from './workload.ts';

export interface ChaosOptions {
  store: 'postgres' | 'mongo';
  seed: number;
  /** The run continues until at least `tasks` tasks were accepted and `faults` faults have occurred. */
  tasks: number;
  faults: number;
  sabotage?: Sabotage;
  /** The path of the bundle of `worker.ts`. */
  workerBundle: string;
  onProgress?(tasks: number, faults: number): void;
}

export interface ChaosReport {
  auditInput: AuditInput;
  violations: Violations & { 'worker failures': string[] };
  /** Tasks that were unfinished after the backlog had not decreased for `STALL_TIMEOUT_MS`. */
  stuck: number;
  pruned: number;
  faults: FaultInjector['counts'];
  seconds: number;
}

const STALL_TIMEOUT_MS = 60_000;
const POLL_INTERVAL_MS = 100;
/** The producer stays this many rounds ahead, so that each fault finds the workers busy. */
const ROUNDS_AHEAD = 4;
const MIN_ROUND_COUNT = 10;

export async function runChaos(options: ChaosOptions): Promise<ChaosReport> {
  const environment = await (options.store === 'mongo'
    ? (await import('./mongo-environment.ts')).startMongoEnvironment()
    : (await import('./postgres-environment.ts')).startPostgresEnvironment());
  try {
    return await runInEnvironment(environment, options);
  } finally {
    await environment.stop();
  }
}

async function runInEnvironment(environment: ChaosEnvironment, options: ChaosOptions): Promise<ChaosReport> {
  const { seed, sabotage, workerBundle } = options;
  const startedAt = performance.now();
  const app = await bootStandalone(environment.url, { worker: false });
  await environment.startRecording();
  if (sabotage === 'outcome') await environment.disableOutcomes();

  const workerFailures: string[] = [];
  const workers = [environment.url, environment.url, environment.proxy.url].map(
    (url) => new WorkerProcess(workerBundle, [url, sabotage ?? ''], (message) => workerFailures.push(message)),
  );
  const producer = new Producer(seed, app);
  const faults = new FaultInjector(seed, environment, workers);
  let stuck: number;
  try {
    await generateLoad(environment, producer, faults, options);
    await faults.waitForInFlight();
    stuck = await waitForBacklog(0, environment);
  } finally {
    await Promise.all(workers.map((worker) => worker.stop()));
    await app.nest.close();
  }

  const { finishedTasks, ledger } = await environment.readRecords();
  const { accepted, cancels, debounced } = producer;
  const auditInput = { accepted, cancels, debounced, finishedTasks, entries: ledger.map(parseEntry) };
  return {
    auditInput,
    violations: { ...auditRun(auditInput), 'worker failures': workerFailures },
    stuck,
    pruned: finishedTasks.length - (await environment.countRetained()),
    faults: faults.counts,
    seconds: (performance.now() - startedAt) / 1000,
  };
}

/** Alternates between enqueuing a round of tasks and starting a fault, at the rate that the workers sustain. */
async function generateLoad(
  environment: ChaosEnvironment,
  producer: Producer,
  faults: FaultInjector,
  options: ChaosOptions,
): Promise<void> {
  const roundSize = Math.min(5_000, Math.ceil(options.tasks / Math.max(MIN_ROUND_COUNT, options.faults)));
  let lastSuccessAt = performance.now();
  while (producer.accepted.size < options.tasks || faults.totalCount < options.faults) {
    await producer.enqueueRound(roundSize).then(
      () => (lastSuccessAt = performance.now()),
      (error: unknown) =>
        performance.now() - lastSuccessAt < 3 * STALL_TIMEOUT_MS ? sleep(POLL_INTERVAL_MS) : Promise.reject(error),
    );
    const maxBacklog = ROUNDS_AHEAD * Math.max(roundSize, 100);
    if ((await waitForBacklog(maxBacklog, environment)) > maxBacklog) return;
    for (let waitedMs = 0; !faults.hasAvailableWorker; waitedMs += POLL_INTERVAL_MS) {
      if (waitedMs > STALL_TIMEOUT_MS) throw new Error(`No worker booted within ${STALL_TIMEOUT_MS} ms.`);
      await sleep(POLL_INTERVAL_MS);
    }
    if (options.faults > 0) faults.startNextFault();
    options.onProgress?.(producer.accepted.size, faults.totalCount);
  }
}

/** Returns the backlog once it is at most `maxBacklog`, or its minimum once it has stopped decreasing. */
async function waitForBacklog(maxBacklog: number, environment: ChaosEnvironment): Promise<number> {
  let minBacklog = Infinity;
  for (
    let lastDecreaseAt = performance.now();
    performance.now() - lastDecreaseAt < STALL_TIMEOUT_MS;
    await sleep(POLL_INTERVAL_MS)
  ) {
    const backlog = await environment.countBacklog().catch(() => Infinity);
    if (backlog <= maxBacklog) return backlog;
    if (backlog < minBacklog) [minBacklog, lastDecreaseAt] = [backlog, performance.now()];
  }
  return minBacklog;
}
