import { expect, it, jest } from '@jest/globals';
import { describeStores } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker } from '../../support/admin-app.ts';
import { waitForTasks } from '../../support/tasks.ts';
import { getStore } from '../../support/faults.ts';
import { waitUntil } from '../../support/expectations.ts';

const LIMITS = {
  ordered: { ordered: true },
  concurrencyLimited: { globalConcurrency: 2 },
  rateLimited: { rateLimit: { max: 100, per: '1s' } },
};
const handlers = Object.fromEntries(
  Object.entries(LIMITS).map(([type, options]): [string, [object, () => string]] => [type, [options, () => type]]),
);

describeStores("an idle worker's tick", (store) => {
  async function bootAndWaitForTick() {
    const app = await bootWithAdmin(store, handlers);
    const { worker, maintenance } = getStore(app);
    const promote = jest.spyOn(maintenance, 'promoteDueTasks');
    const waitForTicks = (count: number) => {
      promote.mockClear();
      return waitUntil(() => promote.mock.calls.filter(([{ limitedTypes }]) => limitedTypes).length >= count);
    };
    await waitForTicks(1);
    return { app, waitForTicks, queryCandidates: jest.spyOn(worker, 'queryCandidates') };
  }

  it('queries no candidates while no type with limits has a ready task', async () => {
    const { app, waitForTicks, queryCandidates } = await bootAndWaitForTick();
    await app.tasks.enqueueMany([{ type: 'ordered', delay: '1h' }, { type: 'unhandled' }]);
    await waitForTicks(1);
    queryCandidates.mockClear();
    await waitForTicks(3);

    expect(queryCandidates).not.toHaveBeenCalled();
  });

  it.each([undefined, 200])(
    'finds tasks of types with limits when no notification is sent, with a delay of %s',
    async (delay) => {
      const { app } = await bootAndWaitForTick();
      const producer = await bootWithoutWorker(store, {}, { notify: false });
      for (const type of Object.keys(LIMITS)) {
        const enqueued = await producer.tasks.enqueue(type, null, { delay });
        expect(await waitForTasks(app, [enqueued])).toMatchObject([{ status: 'COMPLETED', result: type }]);
      }
    },
  );
});
