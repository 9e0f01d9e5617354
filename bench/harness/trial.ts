import { loadQueue } from '../queues/catalog.ts';
import { TASK_TYPE, type Queue, type QueueOptions } from '../queues/queue.ts';
import { openDatabase, type Database } from './database.ts';
import { receiveMessage, startChild, type TrialConfig } from './processes.ts';
import { startCpuProfile, startStatementProfile } from './profiles.ts';
import type { Measurements } from './statistics.ts';

/** One measurement of one candidate, as a scenario sees it inside the trial's process. */
export class Trial<P = unknown> {
  readonly config: TrialConfig;
  readonly database: Database;

  private constructor(config: TrialConfig, database: Database) {
    this.config = config;
    this.database = database;
  }

  static async start(config: TrialConfig): Promise<Trial> {
    return new Trial(config, await openDatabase(config.store, config.urls.direct));
  }

  get params(): P {
    return this.config.candidate.params as P;
  }

  /** Multiplies a count or a duration by `--scale`. */
  applyScale(amount: number): number {
    return Math.max(1, Math.round(amount * this.config.scale));
  }

  /** Returns the options for the candidate's adapter. The adapter starts a worker if they include `work`. */
  getQueueOptions(overrides: Partial<QueueOptions> = {}): QueueOptions {
    const { store, urls, candidate } = this.config;
    return {
      store,
      url: urls.database,
      redisUrl: urls.redis,
      database: this.database,
      settings: candidate.settings ?? {},
      types: [TASK_TYPE],
      ...overrides,
    };
  }

  async openQueue(overrides?: Partial<QueueOptions>): Promise<Queue> {
    const adapter = await loadQueue(this.config.candidate.queue);
    return adapter.open(this.getQueueOptions(overrides));
  }

  /**
   * Runs the case's `prepareSubprocess` in a new process. Resolves, once that process is ready, with a function that
   * runs its work and then terminates it.
   */
  async fork(role: string): Promise<() => Promise<Measurements>> {
    const child = startChild({ ...this.config, role });
    await receiveMessage(child);
    return async () => {
      child.send('run');
      const measurements = await receiveMessage(child);
      child.disconnect();
      return measurements;
    };
  }

  /**
   * Starts the requested profiles and returns a function that stops them. Call it after seeding to exclude that phase.
   */
  async startProfiles(): Promise<(taskCount: number) => Promise<void>> {
    const { statements, store, profilePath } = this.config;
    const stopStatementProfile =
      statements && store === 'postgres' ? await startStatementProfile(this.database) : undefined;
    const stopCpuProfile = profilePath ? await startCpuProfile(profilePath) : undefined;
    return async (taskCount) => {
      await stopCpuProfile?.();
      await stopStatementProfile?.(taskCount);
    };
  }
}
