import { describe, expect, it } from '@jest/globals';
import { TaskTypeState } from '../../src/execution/task-type-state.ts';

function createTypeState(durationMs: number | undefined, options: object = {}) {
  const state = new TaskTypeState({ type: 'job', onCrash: 'retry', ...options } as never, 25);
  if (durationMs !== undefined) state.estimator.recordDuration(durationMs);
  return state;
}

describe('the load of a running handler call', () => {
  it('is 0 only while a short call is near its expected end', () => {
    const state = createTypeState(80);

    expect([0, 29, 31, 80, 129, 131].map((ms) => state.estimator.getLoad(ms))).toEqual([1, 1, 0, 0, 0, 1]);
  });

  it('is a fraction for a fast call, and 1 once the call is overdue', () => {
    const state = createTypeState(5);

    expect([0, 25, 1_000].map((ms) => state.estimator.getLoad(ms))).toEqual([0.1, 0.5, 1]);
  });

  it.each([
    ['slow', 500, {}],
    ['unmeasured', undefined, {}],
    ['rate-limited', 50, { rateLimit: { max: 1, perMs: 1_000, scope: 'type' } }],
    ['not run again after a crash', 50, { onCrash: 'error' }],
  ])('is 1, and the settlement does not linger, if the type is %s', (_, durationMs, options) => {
    const state = createTypeState(durationMs, options);
    state.markReady();

    expect(state.estimator.getLoad(durationMs ?? 50)).toBe(1);
    expect(state.expectsMoreTasks).toBe(false);
  });
});

it('lets a settlement linger only while more tasks are ready, and none waits for it', () => {
  const [unordered, ordered] = [createTypeState(50), createTypeState(50, { ordered: true })];
  expect(unordered.expectsMoreTasks).toBe(false);
  for (const state of [unordered, ordered]) state.markReady();

  expect([unordered.expectsMoreTasks, ordered.expectsMoreTasks]).toEqual([true, false]);
});
