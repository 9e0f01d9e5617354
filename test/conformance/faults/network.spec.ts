import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { WAIT_TIMEOUT_MS, waitUntil } from '../../support/expectations.ts';
import { collectEvents, countByStatus, enqueueAll, NO_TICK, getOutcomes, useFaults } from '../../support/faults.ts';
import { describeStores } from '../../support/queue-app.ts';

const COMMAND_MARKERS = {
  postgres: { commit: '*/COMMIT', claim: '.claim_tasks_', settle: '.complete_tasks_' },
  mongo: { commit: 'commitTransaction', claim: 'transId', settle: 'changeId' },
};

describeStores('a faulty network', (store) => {
  const faults = useFaults(store);
  const writeRecord = async (payload: unknown, task: any) => (await store.write(task, String(payload)), 'written');

  it.each(['before', 'after', 'reply'] as const)(
    'commits once when the connection drops at COMMIT (%s)',
    async (moment) => {
      const { app, proxy, boot } = await faults.startProxy();
      let afterCommitCount = 0;
      const worker = await boot({
        handlers: {
          writeRecord: (payload, task) => (task.afterCommit(() => afterCommitCount++), writeRecord(payload, task)),
        },
      });
      const disconnected = proxy.disconnectOn(COMMAND_MARKERS[store.kind].commit, moment);
      const completed = worker.waitForEvent('completed');
      const { id } = await app.tasks.enqueue('writeRecord', 'once');
      await Promise.all([disconnected, completed]);

      expect(await app.tasks.get(id)).toMatchObject({ status: 'COMPLETED', result: 'written', retryCount: 0 });
      expect(await store.readLedger()).toEqual(['once']);
      expect(afterCommitCount).toBe(1);
      if (moment === 'reply') expect(await getOutcomes(app, id)).toEqual(['completed']);
    },
  );

  it("commits a batch once when its COMMIT's reply is dropped", async () => {
    const { app, proxy, boot } = await faults.startProxy();
    const ids = await enqueueAll(app, 'many', 4);
    const disconnected = proxy.disconnectOn(COMMAND_MARKERS[store.kind].commit, 'reply');
    await boot({ handlers: { many: [{ batch: { size: 4 } }, (all, batch) => store.write(batch, all.join('+'))] } });
    await disconnected;

    await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 4);
    expect((await store.readLedger()).join('+').split('+').sort()).toEqual(['0', '1', '2', '3']);
  });

  it.each(['claim', 'settle'] as const)("runs each task once when a %s's reply is dropped", async (step) => {
    const { app, proxy, boot } = await faults.startProxy();
    const ids = await enqueueAll(app, 'writeRecord', 5);
    const disconnected = proxy.disconnectOn(COMMAND_MARKERS[store.kind][step], 'reply');
    await boot({ handlers: { writeRecord } });
    await disconnected;

    await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 5);
    expect((await store.readLedger()).sort()).toEqual(['0', '1', '2', '3', '4']);
    for (const id of ids) expect(await getOutcomes(app, id)).toEqual(['completed']);
  });

  it('runs a task again, without using a retry, when its connection drops between two statements', async () => {
    const { app, proxy, boot } = await faults.startProxy();
    let calls = 0;
    const writeTwice = async (_: unknown, task: any) => {
      await store.write(task, 'first');
      if (++calls === 1) proxy.disconnectAll();
      await store.write(task, 'second');
    };
    await boot({ handlers: { writeTwice } });
    const { id } = await app.tasks.enqueue('writeTwice');

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED', retryCount: 0 });
    expect(await store.readLedger()).toEqual(['first', 'second']);
  });

  it('claims again after its sockets stopped responding', async () => {
    const { app, proxy, boot } = await faults.startProxy();
    await boot({ options: { lease: 1_000 }, handlers: { writeRecord } });
    await app.tasks.waitFor((await app.tasks.enqueue('writeRecord', 'before')).id);
    proxy.pauseTraffic();
    const { id } = await app.tasks.enqueue('writeRecord', 'after');

    expect(await app.tasks.waitFor(id, { timeout: WAIT_TIMEOUT_MS })).toMatchObject({
      status: 'COMPLETED',
      retryCount: 0,
    });
    expect(await store.readLedger()).toEqual(['before', 'after']);
  });

  it('commits once when a COMMIT is delayed, and delivered after the task ran again', async () => {
    const { app, proxy, boot } = await faults.startProxy();
    let calls = 0;
    const writeAndPause = async (_: unknown, task: any) => {
      await store.write(task, `call ${++calls}`);
      if (calls === 1) proxy.pauseTraffic();
    };
    const worker = await boot({ options: { lease: 1_000 }, handlers: { writeAndPause } });
    const { id } = await app.tasks.enqueue('writeAndPause');
    expect(await app.tasks.waitFor(id, { timeout: WAIT_TIMEOUT_MS })).toMatchObject({
      status: 'COMPLETED',
      retryCount: 0,
    });
    proxy.resumeTraffic();
    await worker.close();

    expect(await store.readLedger()).toEqual([`call ${calls}`]);
  });

  it('is notified again after its listener connection dropped, and finds the tasks enqueued meanwhile', async () => {
    const { app, proxy, boot } = await faults.startProxy();
    await boot({ options: { cron: NO_TICK, lease: 1_000 }, handlers: { writeRecord } });
    await app.tasks.waitFor((await app.tasks.enqueue('writeRecord', 'before')).id);
    proxy.rejectConnections(true);
    proxy.disconnectAll();
    const missed = await app.tasks.enqueue('writeRecord', 'between');
    proxy.rejectConnections(false);
    await app.tasks.waitFor(missed.id);
    await app.tasks.waitFor((await app.tasks.enqueue('writeRecord', 'after')).id);

    expect(await store.readLedger()).toEqual(['before', 'between', 'after']);
  });

  it('reports an outage once, and settles afterwards what ended during it', async () => {
    const { app, proxy, boot } = await faults.startProxy();
    const started = Promise.withResolvers<void>();
    const disconnected = Promise.withResolvers<void>();
    let calls = 0;
    const worker = await boot({ handlers: { writeEntry: () => (calls++, started.resolve(), disconnected.promise) } });
    const [outages, recovered] = [collectEvents(worker, 'outage'), worker.waitForEvent('recovered')];
    const { id } = await app.tasks.enqueue('writeEntry');
    await started.promise;
    const outageReported = worker.waitForEvent('outage');
    proxy.rejectConnections(true);
    proxy.disconnectAll();
    disconnected.resolve();
    await outageReported;
    await sleep(2_500);
    proxy.rejectConnections(false);
    await recovered;

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED' });
    expect([outages.length, calls]).toEqual([1, 1]);
  });
});
