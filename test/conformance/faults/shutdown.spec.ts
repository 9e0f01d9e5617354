import { expect, it } from '@jest/globals';
import { waitForAbort, waitUntil, waitForever } from '../../support/expectations.ts';
import { collectEvents, countByStatus, enqueueAll, getOutcomes, getStore, useFaults } from '../../support/faults.ts';
import { describeStores } from '../../support/queue-app.ts';

describeStores('a worker that shuts down', (store) => {
  const faults = useFaults(store);

  it('lets running handlers commit, claims nothing more and deregisters', async () => {
    const app = await store.boot({ options: { worker: false } });
    const ids = await enqueueAll(app, 'writeRecord', 5);
    const finish = Promise.withResolvers<void>();
    let started = 0;
    const worker = await store.boot({
      options: { concurrency: 2, shutdownTimeout: '50s' },
      handlers: { writeRecord: async (n, task) => (started++, await finish.promise, store.write(task, String(n))) },
    });
    await waitUntil(() => started === 2);
    const stopped = worker.execution.stop();
    await new Promise(setImmediate);
    finish.resolve();
    await stopped;

    expect((await store.readLedger()).sort()).toEqual(['0', '1']);
    expect([await countByStatus(app, ids, 'COMPLETED'), await countByStatus(app, ids, 'PENDING')]).toEqual([2, 3]);
    expect(await getStore(app).maintenance.listWorkers()).toEqual([]);
  });

  it('releases the tasks that it prefetched, with no attempt in their history', async () => {
    const app = await store.boot({ options: { worker: false } });
    const ids = await enqueueAll(app, 'quick', 3_000);
    const worker = await store.boot({ options: { worker: false, concurrency: 5 }, handlers: { quick: () => {} } });
    const [claimed, started] = [collectEvents(worker, 'claimed'), collectEvents(worker, 'started')];
    const prefetched = worker.waitForEvent('claimed', () => claimed.length - started.length > 10);
    await worker.execution.start();
    await prefetched;
    await worker.execution.stop();

    const startedIds = new Set(started.map(({ id }) => id));
    const released = claimed.filter(({ id }) => !startedIds.has(id));
    expect(await countByStatus(app, ids, 'PROCESSING')).toBe(0);
    expect(await countByStatus(app, ids, 'COMPLETED')).toBe(startedIds.size);
    expect(await getOutcomes(app, released.at(-1)!.id)).toEqual([]);
  });

  it.each([
    ['retry', 'PENDING'],
    ['error', 'ERROR'],
  ])('rolls back a handler that outlasts shutdownTimeout, under onCrash: %s', async (onCrash, status) => {
    const app = await store.boot({ options: { worker: false } });
    const wrote = Promise.withResolvers<any>();
    const ignoreAbort = async (_: unknown, task: any) => {
      await store.write(task, 'written');
      wrote.resolve({ reason: waitForAbort(task.signal) });
      await waitForever();
    };
    const worker = await store.boot({
      options: { shutdownTimeout: 50 },
      handlers: { ignoreAbort: [{ onCrash }, ignoreAbort] },
    });
    const { id } = await app.tasks.enqueue('ignoreAbort');
    const { reason } = await wrote.promise;
    await worker.close();

    expect(await reason).toMatchObject({ code: 'ATTEMPT_ENDED' });
    expect(await app.tasks.get(id)).toMatchObject({ status, retryCount: 0 });
    expect(await getOutcomes(app, id)).toEqual(['interrupted']);
    expect(await store.readLedger()).toEqual([]);
  });

  it('commits a handler that writes and enqueues after SIGTERM, and exits by itself', async () => {
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue('wait');
    const child = await faults.forkWorker({ shutdownTimeout: '50s' });
    await child.waitForMessage('wrote');
    child.kill('SIGTERM');
    await child.waitForMessage('closing');
    child.send('go');

    expect(await child.exited).toBe(0);
    expect(await app.tasks.get(id)).toMatchObject({ status: 'COMPLETED' });
    expect(await app.tasks.findByRef({ table: 'task', id })).toMatchObject([{ type: 'next', status: 'PENDING' }]);
    expect(await store.readLedger()).toHaveLength(1);
  });

  it.each(['refuses connections', 'does not respond'])('stops while the database %s', async (fault) => {
    const { app, proxy, boot } = await faults.startProxy();
    const wrote = Promise.withResolvers<void>();
    const writeRecord = async (_: unknown, task: any) => {
      await store.write(task, 'written');
      wrote.resolve();
      await waitForAbort(task.signal);
    };
    const worker = await boot({ options: { shutdownTimeout: 50 }, handlers: { writeRecord } });
    await app.tasks.enqueue('writeRecord');
    await wrote.promise;
    proxy.rejectConnections(true);
    if (fault === 'does not respond') proxy.pauseTraffic();
    else proxy.disconnectAll();

    await worker.execution.stop();
    proxy.rejectConnections(false);
    proxy.resumeTraffic();
    expect(await store.readLedger()).toEqual([]);
  });
});

describeStores('prefetching', (store) => {
  it('claims no more slow tasks than there are slots', async () => {
    const finish = Promise.withResolvers<void>();
    const worker = await store.boot({ options: { concurrency: 3 }, handlers: { slow: () => finish.promise } });
    const claimed = collectEvents(worker, 'claimed');
    const ids = await enqueueAll(worker, 'slow', 50);
    await waitUntil(() => claimed.length >= 3);
    // Booting a second worker takes far longer than another claim by the first worker would.
    await store.boot({ options: { concurrency: 3 }, handlers: { slow: () => finish.promise } });
    await waitUntil(async () => (await countByStatus(worker, ids, 'PROCESSING')) === 6);

    expect(claimed).toHaveLength(3);
    finish.resolve();
  });

  it('releases prefetched tasks when a fast type becomes slow', async () => {
    const finish = Promise.withResolvers<void>();
    const worker = await store.boot({
      options: { concurrency: 3, worker: false },
      handlers: { job: (payload) => (payload === 'slow' ? finish.promise : undefined) },
    });
    const claimed = collectEvents(worker, 'claimed');
    await enqueueAll(worker, 'job', 2_000);
    const ids = await enqueueAll(worker, 'job', 200, 'slow');
    const started = collectEvents(worker, 'started');
    await worker.execution.start();
    await waitUntil(() => started.filter(({ id }) => ids.includes(id)).length === 3);

    expect(claimed.filter(({ id }) => ids.includes(id)).length).toBeGreaterThan(3);
    await waitUntil(async () => (await countByStatus(worker, ids, 'PROCESSING')) === 3);
    finish.resolve();
  });
});
