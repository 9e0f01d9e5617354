import { expect, it } from '@jest/globals';
import { auditRun } from './audit.ts';

/** Returns the names of the violated invariants. By default each task was accepted, ran in order and committed once. */
function findViolations(tasks: any[], debounced: Array<[string, number]> = []) {
  const allTasks = tasks.map((task, sequence) => ({
    id: `t${sequence}`,
    sequence,
    type: 'plain',
    status: 'COMPLETED',
    error: '',
    claimedAt: sequence,
    startedAt: 10 * sequence,
    endedAt: 10 * sequence + 5,
    entryCount: 1,
    ...task,
  }));
  const violations = auditRun({
    accepted: new Map(allTasks.map((task) => [task.id, task])),
    cancels: new Map(allTasks.filter(({ cancelled }) => cancelled).map(({ id }) => [id, true])),
    debounced: new Map(debounced),
    finishedTasks: allTasks.filter(({ status }) => status),
    entries: allTasks.flatMap((task) => Array(task.entryCount).fill(task)),
  });
  return Object.entries(violations).flatMap(([name, violators]) => (violators.length > 0 ? [name] : []));
}

const repeatTask = (count: number, task: object) => Array(count).fill(task);

it.each<[string, object[]]>([
  ['lost', [{ status: undefined, entryCount: 0 }]],
  ['lost', [{ entryCount: 0 }]],
  ['repeated', [{ entryCount: 2 }]],
  ['committed but not COMPLETED', [{ status: 'CANCELLED', cancelled: true }]],
  ['wrong status', [{ cancelled: true }]],
  ['wrong status', [{ status: 'ERROR', entryCount: 0 }]],
  ['wrong status', [{ status: 'CANCELLED', entryCount: 0 }]],
  ['enqueued outside its transaction', [{ type: 'rolledBack' }]],
  ['enqueued outside its transaction', [{ type: 'spawner' }]],
  ['enqueued outside its transaction', [{ type: 'errorHandler', key: 'nobody' }]],
  ['above a concurrency limit', repeatTask(5, { type: 'limited', endedAt: 100 })],
  ['above a concurrency limit', repeatTask(3, { type: 'groupLimited', key: 'a', endedAt: 100 })],
  ['above the rate limit', repeatTask(11, { type: 'rated' })],
  ['out of order', [{ type: 'ordered', sequence: 9 }, { type: 'ordered' }]],
  ['out of order', repeatTask(2, { type: 'ordered', endedAt: 100 })],
  ['before a parent', [{ endedAt: 100 }, { type: 'child', after: ['t0'] }]],
  ['twice for a key', repeatTask(2, { type: 'unique', key: 'a' })],
  ['twice for a key', repeatTask(2, { type: 'debounced', key: 'a', endedAt: 100 })],
  ['twice for an occurrence', repeatTask(2, { type: 'scheduled', sequence: 1_000 })],
])('the audit reports "%s" for %j', (name, tasks) => {
  expect(findViolations(tasks)).toEqual([name]);
});

it('the audit reports a debounce that dropped its last payload', () => {
  expect(findViolations([{ type: 'debounced', key: 'a' }], [['a', 1]])).toEqual(['last debounced payload dropped']);
});

it('the audit accepts work that is just within the limits', () => {
  expect(
    findViolations([...repeatTask(4, { type: 'limited', endedAt: 100 }), ...repeatTask(10, { type: 'rated' })]),
  ).toEqual([]);
});
