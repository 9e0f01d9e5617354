import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, jest } from '@jest/globals';
import { describePostgres } from '../../support/queue-app.ts';
import { createBusyHandler, createGroupNames } from './busy-handler.ts';
import { createBacklog } from './step-recorder.ts';
import { bootWithAdmin, bootWithoutWorker } from '../../support/admin-app.ts';
import { NO_TICK, getStore } from '../../support/faults.ts';
import { waitUntil } from '../../support/expectations.ts';

/** Allows the largest claim, regardless of the machine's speed. */
const concurrency = 2_000;

describePostgres('thousands of ordered groups', (store) => {
  it('are not queried for each of their tasks', async () => {
    const { state, step } = createBusyHandler();
    const runBatch = (payloads: number[], { tasks }: any) => payloads.forEach((n, index) => step(n, tasks[index]));
    // A released task costs a candidate query. The batch's wait keeps a slow machine from releasing tasks.
    const options = { ordered: true, batch: { size: 10, wait: '30s' } };
    const app = await bootWithoutWorker(store, { step: [options, runBatch] }, { concurrency, cron: NO_TICK });
    await app.tasks.enqueueMany(createBacklog(createGroupNames(1_500), 14));
    const queryCandidates = jest.spyOn(getStore(app).worker, 'queryCandidates');
    await app.execution.runDue();

    expect(state).toMatchObject({ runCount: 1_500 * 14, outOfOrderCount: 0 });
    const snapshots = await Promise.all(queryCandidates.mock.results.map(({ value }) => value as any));
    expect(snapshots.flatMap((snapshot) => snapshot.groups).length).toBeLessThan(state.runCount / 2);
  });

  it.each([1, 2])(
    'are served round robin on %d workers, while enqueues cause repeated candidate queries',
    async (workerCount) => {
      const { state, handlers } = createBusyHandler();
      const app = await bootWithoutWorker(store);
      // The groups are enqueued consecutively, so claiming by id would drain the first group before the last begins.
      const tasks = createGroupNames(5_000).flatMap((group) => createBacklog([group], 8));
      for (let count = 0; count < workerCount; count++) {
        const { worker } = getStore(await bootWithAdmin(store, handlers, { options: { concurrency } }));
        const claimIfVersion = worker.claimIfVersion.bind(worker);
        // The delay keeps a whole round from completing between two candidate queries.
        jest
          .spyOn(worker, 'claimIfVersion')
          .mockImplementation(async (request) => sleep(200, await claimIfVersion(request)));
      }
      await app.tasks.enqueueMany(tasks);
      await waitUntil(async () => {
        await app.tasks.enqueue('step', 0, { group: 'late' });
        return state.runCount >= tasks.length;
      });

      expect(state).toMatchObject({ runCount: tasks.length, outOfOrderCount: 0 });
      // Each worker has its own round-robin cursor, and tracks only the groups that it starved itself.
      expect(state.maxGap).toBeLessThan((2 + 2 * workerCount) * 5_000);
    },
  );
});
