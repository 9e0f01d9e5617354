import { describe, expect, it } from '@jest/globals';
import { GroupScanner } from '../../src/execution/claim/group-scanner.ts';

/** Returns bounds on the pause after full pages with these durations, of which the last was blocked. */
function measurePause(...pages: Array<[groups: number, durationMs: number]>) {
  const scanner = new GroupScanner();
  const before = performance.now();
  for (const [index, [limit, durationMs]] of pages.entries()) {
    const page = { after: undefined, limit };
    const snapshot = { groups: Array.from({ length: limit }, (_, n) => ({ name: `g${n}`, running: 1 })) } as never;
    scanner.recordPage(page, snapshot, new Set(), 0, durationMs);
    if (index === pages.length - 1) scanner.skipBlockedPage(page, snapshot, 0);
  }
  return { minMs: scanner.pausedUntil - performance.now(), maxMs: scanner.pausedUntil - before };
}

describe('the pause after a page of blocked groups', () => {
  it.each<[string, Array<[number, number]>, number]>([
    ['is four times what the page took', [[500, 125]], 500],
    [
      'does not count a handler that blocked the event loop',
      [
        [16, 4],
        [16, 1_000],
      ],
      16,
    ],
    [
      'is not shortened by a small page before a large one',
      [
        [16, 8],
        [500, 125],
      ],
      500,
    ],
  ])('%s', (_, pages, ms) => {
    const { minMs, maxMs } = measurePause(...pages);

    expect(minMs).toBeLessThanOrEqual(ms);
    expect(maxMs).toBeGreaterThanOrEqual(ms);
  });
});
