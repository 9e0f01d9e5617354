import { describe, expect, it } from '@jest/globals';
import { StarvedGroupTracker } from '../../src/execution/run/starved-group-tracker.ts';

/** The part of an id before the dot is the task's group. */
const createTasks = (ids: string) =>
  ids.split(' ').map((id) => ({ id, details: { group: id.split('.')[0] } })) as any[];
const getOrder = (tracker: StarvedGroupTracker, ids: string) =>
  tracker
    .orderTasks(createTasks(ids))
    .map(({ id }) => id)
    .join(' ');

describe('the start getOrder of claimed tasks', () => {
  it('is unchanged if no group is starved', () => {
    const tracker = new StarvedGroupTracker();
    tracker.recordReleased(createTasks('z.1'));

    expect(getOrder(tracker, 'a.1 a.2 b.1')).toBe('a.1 a.2 b.1');
  });

  it('is round robin, beginning with the group that has been starved longest', () => {
    const tracker = new StarvedGroupTracker();
    tracker.recordReleased(createTasks('c.1'));
    tracker.recordReleased(createTasks('b.1 c.1'));

    expect(getOrder(tracker, 'a.1 a.2 b.1 b.2 c.1')).toBe('c.1 b.1 a.1 b.2 a.2');
  });

  it('does not prioritize a group after one of its tasks has started', () => {
    const tracker = new StarvedGroupTracker();
    tracker.recordReleased(createTasks('b.1 c.1'));
    tracker.recordStarted(createTasks('b.1'));

    expect(getOrder(tracker, 'a.1 b.2 c.1')).toBe('c.1 a.1 b.2');
  });

  it('evicts the oldest of more than 50,000 groups', () => {
    const tracker = new StarvedGroupTracker();
    tracker.recordReleased(createTasks(Array.from({ length: 50_001 }, (_, n) => `${n}.1`).join(' ')));

    expect(getOrder(tracker, 'a.1 0.1 1.1')).toBe('1.1 a.1 0.1');
  });
});
