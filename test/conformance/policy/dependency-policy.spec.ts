import { describe, expect, it } from '@jest/globals';
import { decideDependency, formatDependencyFailure } from '../../../src/core/dependency-policy.ts';
import type { TaskStatus } from '../../../src/core/task.ts';
import { waitUntil } from '../../support/expectations.ts';
import { describeStores } from '../../support/queue-app.ts';
import { createTaskDriver, STATUSES, type TaskDriver } from './task-driver.ts';

interface Parent {
  id: string;
  type: string;
  status: TaskStatus;
}

/**
 * Every list of one or two parent statuses, because stores treat a single parent as a special case. The status `deleted`
 * is missing because no operation deletes the parent of an unfinished task.
 */
const CASES = STATUSES.flatMap((first) => [[first], ...STATUSES.map((second) => [first, second])]);

async function moveToStatus(driver: TaskDriver, { id, type, status }: Parent): Promise<void> {
  if (status === 'PENDING') return;
  await driver.claimAll(type);
  await driver.finishTask(id, status);
}

function getExpectedChild(parents: Parent[], runOnDependencyFailure: boolean) {
  const { failed, open } = Object.groupBy(parents, ({ status }) => decideDependency(status, runOnDependencyFailure));
  if (!failed) return { status: open ? 'PENDING' : 'PROCESSING', errorMessages: [null] };
  return { status: 'CANCELLED', errorMessages: failed.map(({ id, status }) => formatDependencyFailure(id, status)) };
}

describeStores('a task with dependencies', (store) => {
  describe.each([false, true])('and runOnDependencyFailure: %s', (runOnDependencyFailure) => {
    it.each(['before', 'after'])('follows decideDependency when it is inserted %s its parents end', async (timing) => {
      const driver = await createTaskDriver(store);
      const { requests } = driver.store;
      for (const statuses of CASES) {
        const type = `child of ${statuses.join(' and ')}`;
        const parentTasks = statuses.map((_, index) => ({ type: `parent ${index} of ${type}`, payload: 'null' }));
        const parentIds = (await requests.insert(parentTasks)).map(({ id }) => id);
        const parents = statuses.map((status, index) => ({
          id: parentIds[index]!,
          type: parentTasks[index]!.type,
          status,
        }));
        const moveParents = () => Promise.all(parents.map((parent) => moveToStatus(driver, parent)));

        if (timing === 'after') await moveParents();
        const [enqueued] = await requests.insert([{ type, payload: 'null', after: parentIds, runOnDependencyFailure }]);
        if (timing === 'before') {
          await driver.resolveDependents([]);
          await moveParents();
        }
        await driver.resolveDependents(parentIds);

        const expected = getExpectedChild(parents, runOnDependencyFailure);
        // A released child is PROCESSING after the claim, and a blocked one is still PENDING.
        const claimAndFindChild = async () => {
          await driver.claimAll(type);
          return (await requests.find({ ids: [enqueued!.id] }))[0];
        };
        // The insert may have started to resolve the child in the background, in which case it was skipped above.
        if (expected.status !== 'PENDING')
          await waitUntil(async () => (await claimAndFindChild())!.status !== 'PENDING');
        const child = await claimAndFindChild();
        expect(child).toMatchObject({ type, status: expected.status });
        expect(expected.errorMessages).toContain(child!.errorMessage);
      }
    });
  });
});
