import { describe, expect, it } from '@jest/globals';
import { decideInsert, getRunAt, type KeyedTask, ownsKey } from '../../src/core/key-policy.ts';

const NOW = 10_000;
const UNIQUE_TASK = { type: 'job', payload: 'null', key: 'k' };
const DEBOUNCED_TASK = { ...UNIQUE_TASK, delayMs: 500, debounce: {} };

const pending: KeyedTask = { status: 'PENDING', createdAt: new Date(8_000) };
const processing: KeyedTask = { status: 'PROCESSING', createdAt: new Date(7_000) };
const completed: KeyedTask = { status: 'COMPLETED', createdAt: new Date(5_000), finishedAt: new Date(9_000) };
const retained: KeyedTask = { ...completed, uniqueForMs: 1_001 };

it.each([
  [{}, 10_000],
  [{ delayMs: 0.2 }, 10_001],
  [{ delayMs: 500 }, 10_500],
  [{ runAt: new Date(0) }, 0],
])('getRunAt of %j is %d', (options, expected) => {
  expect(getRunAt({ ...UNIQUE_TASK, ...options }, NOW)).toBe(expected);
});

describe('ownsKey', () => {
  it('is true for an unfinished task', () => {
    expect([ownsKey(pending, NOW), ownsKey(processing, NOW)]).toEqual([true, true]);
  });

  it.each(['COMPLETED', 'ERROR', 'CANCELLED'] as const)(
    'is true for a %s task until uniqueForMs has elapsed',
    (status) => {
      const results = [undefined, 1_000, 1_001].map((uniqueForMs) =>
        ownsKey({ ...completed, status, uniqueForMs }, NOW),
      );

      expect(results).toEqual([false, false, true]);
    },
  );
});

describe('decideInsert', () => {
  it.each<[string, KeyedTask[], object]>([
    ['no task', [], { action: 'create' }],
    ['a finished task', [completed], { action: 'create' }],
    ['a task that retains its key', [retained], { action: 'deduplicate', owner: retained }],
    ['a finished and a pending task', [completed, pending], { action: 'deduplicate', owner: pending }],
    ['a running task and its successor', [processing, pending], { action: 'deduplicate', owner: processing }],
  ])('for a uniqueKey that matches %s', (_, sameKey, expected) => {
    expect(decideInsert(UNIQUE_TASK, sameKey, NOW)).toEqual(expected);
  });

  it.each<[string, KeyedTask[], object]>([
    ['no task', [], { action: 'create' }],
    ['a task that retains its key', [retained], { action: 'create' }],
    ['a pending task', [pending], { action: 'debounce', owner: pending, runAt: 10_500 }],
    ['a running task', [processing], { action: 'createSuccessor', owner: processing }],
    ['a running task and its successor', [processing, pending], { action: 'debounce', owner: pending, runAt: 10_500 }],
  ])('for a debounce key that matches %s', (_, sameKey, expected) => {
    expect(decideInsert(DEBOUNCED_TASK, sameKey, NOW)).toEqual(expected);
  });

  it.each([
    [1_000, 9_000],
    [2_200, 10_200],
    [3_000, 10_500],
  ])("counts a maxWaitMs of %d from the owner's creation", (maxWaitMs, runAt) => {
    const decision = decideInsert({ ...DEBOUNCED_TASK, debounce: { maxWaitMs } }, [pending], NOW);

    expect(decision).toEqual({ action: 'debounce', owner: pending, runAt });
  });
});
