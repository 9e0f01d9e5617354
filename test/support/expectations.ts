import { setTimeout as sleep } from 'node:timers/promises';
import { getDateIn, HOUR } from './time.ts';

/** Shorter than `testTimeout` in jest.config.js, so that a failed wait reports what it was waiting for. */
export const WAIT_TIMEOUT_MS = 110_000;
/** Most predicates query the database, so a long wait must not poll at a high rate. */
const MAX_POLL_INTERVAL_MS = 50;

/** Resolves with the reason that `promise` rejects with, and rejects if `promise` resolves. */
export function getRejection(promise: Promise<unknown>): Promise<any> {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, but the promise resolved to ${JSON.stringify(value)}`)),
    (error: unknown) => error,
  );
}

/** Polls `predicate` until it is truthy. Use it only for a state that no event reports. */
export async function waitUntil(predicate: () => unknown): Promise<void> {
  const deadline = performance.now() + WAIT_TIMEOUT_MS;
  for (let intervalMs = 5; !(await predicate()); intervalMs = Math.min(intervalMs + 5, MAX_POLL_INTERVAL_MS)) {
    if (performance.now() > deadline) {
      throw new Error(`The predicate was still false after ${WAIT_TIMEOUT_MS} ms: ${String(predicate)}`);
    }
    await sleep(intervalMs);
  }
}

/** Resolves with the abort reason. */
export function waitForAbort(signal: AbortSignal): Promise<any> {
  return new Promise((resolve) => {
    if (signal.aborted) resolve(signal.reason);
    else signal.addEventListener('abort', () => resolve(signal.reason));
  });
}

export const getDateInHours = (hours: number) => getDateIn(hours * HOUR);

/** Returns a promise that never settles, for a handler that hangs. */
export const waitForever = () => new Promise<never>(() => {});
