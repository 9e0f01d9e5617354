import { ConcurrencyTracker } from './concurrency-tracker.ts';
import { range } from '../../support/tasks.ts';

export const DEPTH = 40;
export const createBacklog = (groups: string[], depth = DEPTH) =>
  range(depth).flatMap((payload) => groups.map((group) => ({ type: 'step', payload, group })));

/** Creates an ordered handler that records each group's completed steps. `onStep` runs inside each step. */
export function createStepRecorder(onStep: (n: number, task: any) => unknown = () => {}, options: object = {}) {
  const [tracker, seen] = [new ConcurrencyTracker(), {} as Record<string, number[]>];
  const step = (n: number, task: any) =>
    tracker.track(task.group, async () => {
      await onStep(n, task);
      (seen[task.group] ??= []).push(n);
    });
  return { tracker, seen, handlers: { step: [{ ordered: true, ...options }, step] as [object, typeof step] } };
}
