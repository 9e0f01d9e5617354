import { setTimeout as sleep } from 'node:timers/promises';

/** Milliseconds on the system's monotonic clock, which all processes share. */
export const getMonotonicMs = (): number => Number(process.hrtime.bigint()) / 1e6;

/**
 * Polls `predicate` until it is true, and returns the time at which that call started. A query reads the store as of
 * its start, so its duration, which differs between queues, is excluded from the measurement.
 */
export async function waitUntil(predicate: () => Promise<boolean>, intervalMs = 1): Promise<number> {
  for (;;) {
    const checkStartMs = getMonotonicMs();
    if (await predicate()) return checkStartMs;
    await sleep(intervalMs);
  }
}

export const getRatePerSecond = (count: number, durationMs: number): number => (count * 1000) / durationMs;
