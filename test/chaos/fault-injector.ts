import { setTimeout as sleep } from 'node:timers/promises';
import type { DisconnectPhase } from '../../tools/servers/proxy-connection.ts';
import type { ChaosEnvironment } from './environment.ts';
import type { WorkerProcess } from './worker-process.ts';
import { Random } from './random.ts';
import { LEASE_MS } from './workload.ts';

/** The count of each fault per cycle of 25. Cancellations and timeouts belong to the workload and are not faults. */
const WEIGHTS = {
  SIGKILL: 2,
  SIGTERM: 1,
  'SIGSTOP within the lease': 2,
  'SIGSTOP past the lease': 2,
  'sessions terminated': 3,
  'disconnect before COMMIT': 3,
  'disconnect after COMMIT': 3,
  'COMMIT reply dropped': 3,
  'claim or settle reply dropped': 3,
  'all connections closed': 1,
  'network partition': 1,
  'server crash or election': 1,
};
type Fault = keyof typeof WEIGHTS;

export const FAULT_NAMES = Object.keys(WEIGHTS) as Fault[];

/** Starts faults without awaiting them, so that they overlap. A fault is counted only after it has occurred. */
export class FaultInjector {
  readonly counts: Partial<Record<Fault, number>> = {};
  private readonly random: Random;
  private readonly faultSequence: Generator<Fault, never>;
  private readonly inFlight = new Set<Promise<unknown>>();
  private lastServerFault: Promise<unknown> = Promise.resolve();

  constructor(
    seed: number,
    private readonly environment: ChaosEnvironment,
    private readonly workers: WorkerProcess[],
  ) {
    this.random = new Random(seed);
    this.faultSequence = this.random.cycleWeighted(WEIGHTS);
  }

  get totalCount(): number {
    return Object.values(this.counts).reduce((sum, count) => sum + count, 0);
  }

  /** True if at least one worker can be the target of a fault. */
  get hasAvailableWorker(): boolean {
    return this.workers.some(({ isAvailable }) => isAvailable);
  }

  startNextFault(): void {
    const fault = this.faultSequence.next().value;
    // A fault that fails, for example because of a concurrent fault, is not counted.
    void this.injectFault(fault).then(
      () => (this.counts[fault] = (this.counts[fault] ?? 0) + 1),
      () => {},
    );
  }

  /** Waits for the faults in flight. A `disconnectOn` rule that has not matched yet stays registered. */
  async waitForInFlight(): Promise<void> {
    await Promise.allSettled(this.inFlight);
  }

  private async injectFault(fault: Fault): Promise<unknown> {
    const { environment, random } = this;
    const worker = random.pickItem(this.workers.filter(({ isAvailable }) => isAvailable));
    const disconnectAtCommit = (phase: DisconnectPhase) =>
      environment.proxy.disconnectOn(environment.patterns.commit, phase);
    switch (fault) {
      case 'SIGKILL':
        return this.trackInFlight(worker.kill());
      case 'SIGTERM':
        return this.trackInFlight(worker.terminate());
      case 'SIGSTOP within the lease':
        return this.trackInFlight(worker.suspend(random.nextInt(LEASE_MS / 2)));
      case 'SIGSTOP past the lease':
        return this.trackInFlight(worker.suspend(LEASE_MS + random.nextInt(2 * LEASE_MS)));
      case 'sessions terminated':
        return this.runExclusive(() => environment.terminateSessions());
      case 'disconnect before COMMIT':
        return disconnectAtCommit('before');
      case 'disconnect after COMMIT':
        return disconnectAtCommit('after');
      case 'COMMIT reply dropped':
        return disconnectAtCommit('reply');
      case 'claim or settle reply dropped':
        return environment.proxy.disconnectOn(random.pickItem(environment.patterns.claimOrSettle), 'reply');
      case 'all connections closed':
        return environment.proxy.disconnectAll();
      case 'network partition':
        environment.proxy.pauseTraffic();
        return this.trackInFlight(sleep(random.nextInt(3 * LEASE_MS)).then(() => environment.proxy.resumeTraffic()));
      case 'server crash or election':
        return this.runExclusive(() => environment.failOver());
    }
  }

  private runExclusive(work: () => Promise<void>): Promise<unknown> {
    return this.trackInFlight((this.lastServerFault = this.lastServerFault.then(work, work)));
  }

  private trackInFlight(work: Promise<unknown>): Promise<unknown> {
    this.inFlight.add(work);
    return work.finally(() => this.inFlight.delete(work));
  }
}
