import { expect, it } from '@jest/globals';
import { describeStores } from '../../support/queue-app.ts';
import { createBusyHandler, createGroupNames } from './busy-handler.ts';
import { createBacklog } from './step-recorder.ts';
import { bootWithAdmin } from '../../support/admin-app.ts';
import { waitUntil } from '../../support/expectations.ts';

const TASK_COUNT = 400;
/** Ten handler calls of this duration exceed `PREFETCH_TIMEOUT_MS`, so the worker releases the rest of a claim. */
const BUSY_MS = 15;

describeStores('groups whose tasks are claimed faster than a busy process can start them', (store) => {
  it.each([
    [20, { ordered: true }],
    [50, { ordered: true }],
    [5, { globalConcurrency: { max: 10, scope: 'group' } }],
  ])('are still served round robin: %d with %j', async (groupCount, options) => {
    const { state, handlers } = createBusyHandler(options, BUSY_MS);
    const app = await bootWithAdmin(store, handlers);
    // The groups are enqueued consecutively, so starting tasks by id would drain the first group before the last begins.
    await app.tasks.enqueueMany(
      createGroupNames(groupCount).flatMap((group) => createBacklog([group], TASK_COUNT / groupCount)),
    );
    await waitUntil(() => state.runCount >= TASK_COUNT);

    if ('ordered' in options) expect(state.outOfOrderCount).toBe(0);
    // The bound is one round of the groups, plus the few claims that are made while a task is being released.
    expect(state.maxGap).toBeLessThan(150);
  });
});
