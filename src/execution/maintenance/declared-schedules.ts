import { hash } from 'node:crypto';
import type { BackgroundLoop } from '../../core/background-loop.js';
import { getNextOccurrence } from '../../core/cron.js';
import { InvalidInputError } from '../../core/errors.js';
import type { ScheduleDefinition } from '../../core/store/schedule.store.js';
import { createHandlerConfigurationError, type Handler } from '../../handlers/handler.js';
import { SCHEDULE_SYNC_INTERVAL_MS } from '../tuning.js';
import type { WorkerDependencies } from '../worker-dependencies.js';

/** The result is stored in worker records and compared across releases, so the algorithm must not change. */
export function getScheduleFingerprint(schedule: ScheduleDefinition): string {
  const { cron, timeZone, payload, missed, priority, group } = schedule;
  return hash('sha256', JSON.stringify([cron, timeZone, payload, missed, priority, group]), 'base64url').slice(0, 16);
}

/**
 * Keeps the stored schedules equal to those that handlers declare. A stored schedule is left unchanged while any live
 * worker declares it that way, so a rolling deploy changes or removes it once, after the last old worker has stopped.
 */
export class DeclaredSchedules {
  readonly loop: BackgroundLoop;
  readonly names: string[];
  private readonly handlers: Handler[];
  private nextSyncAt = 0;

  constructor(private readonly dependencies: WorkerDependencies) {
    this.loop = dependencies.loops.createLoop(() => this.syncSchedules());
    this.handlers = Array.from(dependencies.typeStates.values(), ({ handler }) => handler);
    this.names = this.handlers.flatMap(({ schedule }) => schedule?.name ?? []);
  }

  /** Rejects if a handler's own validation rejects the payload of its schedule. */
  async start(): Promise<void> {
    for (const handler of this.handlers) {
      if (!handler.schedule) continue;
      await handler.validatePayload?.(JSON.parse(handler.schedule.payload)).catch((error: unknown) => {
        if (!(error instanceof InvalidInputError)) throw error;
        throw createHandlerConfigurationError(handler, `schedule.${error.message}`);
      });
    }
    await this.syncSchedules();
  }

  tick(): void {
    if (performance.now() >= this.nextSyncAt) this.loop.requestRun();
  }

  private async syncSchedules(): Promise<void> {
    const { schedules, maintenance } = this.dependencies.store;
    const storedByType = new Map((await schedules.listDeclaredSchedules()).map((stored) => [stored.type, stored]));
    const differences = this.handlers.flatMap(({ type, schedule: declared }) => {
      const stored = storedByType.get(type);
      const fingerprint = stored && getScheduleFingerprint(stored);
      return fingerprint === (declared && getScheduleFingerprint(declared))
        ? []
        : { type, declared, stored, fingerprint };
    });
    this.nextSyncAt = performance.now() + (differences.length === 0 ? SCHEDULE_SYNC_INTERVAL_MS : 0);
    if (differences.length === 0) return;

    // The workers are read after the schedules, because a worker registers before it saves a schedule.
    const liveHandlers = (await maintenance.listWorkers())
      .filter(({ silentMs, leaseMs }) => silentMs <= leaseMs)
      .flatMap(({ handlers }) => handlers);
    for (const { type, declared, stored, fingerprint } of differences) {
      if (stored && liveHandlers.some((live) => live.type === type && live.schedule === fingerprint)) continue;
      if (declared) await schedules.save(declared, getNextOccurrence(declared, await schedules.getTime()));
      else await schedules.remove(stored!.name);
    }
  }
}
