import { blockEventLoop } from '../../support/time.ts';

/**
 * Creates a handler that blocks the event loop for `busyMs`. `state.maxGap` is the highest number of tasks that ran
 * between two tasks of one group.
 */
export function createBusyHandler(options: object = { ordered: true }, busyMs = 0) {
  const state = { runCount: 0, outOfOrderCount: 0, maxGap: 0 };
  const lastRuns = new Map<string, { n: number; runIndex: number }>();
  function step(n: number, { group }: any) {
    if (group === 'late') return;
    if (busyMs > 0) blockEventLoop(busyMs);
    const last = lastRuns.get(group) ?? { n: -1, runIndex: 0 };
    if (n !== last.n + 1) state.outOfOrderCount++;
    state.maxGap = Math.max(state.maxGap, state.runCount - last.runIndex);
    lastRuns.set(group, { n, runIndex: ++state.runCount });
  }
  return { state, step, handlers: { step: [options, step] as [object, typeof step] } };
}

export const createGroupNames = (count: number) => Array.from({ length: count }, (_, n) => `tenant-${n}`);
