export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

/** Returns the time `delayMs` from now. */
export const getDateIn = (delayMs: number) => new Date(Date.now() + delayMs);

/** Blocks the event loop for `durationMs` without using the CPU. */
export function blockEventLoop(durationMs: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, durationMs);
}
