import { expect, it } from '@jest/globals';
import { z } from 'zod';
import { describeStores } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker, bootThreeWorkers, useDisconnectableApp } from '../../support/admin-app.ts';
import { waitForTasks, getIds, range, getStatuses } from '../../support/tasks.ts';
import { getDateIn, HOUR, MINUTE } from '../../support/time.ts';
import { waitUntil, waitForever } from '../../support/expectations.ts';

const createRowTasks = (count: number) => range(count).map((payload) => ({ type: 'row', payload }));

describeStores('batches', (store) => {
  const bootDisconnectableApp = useDisconnectableApp(store);
  const writeAll = async (payloads: number[], batch: any) => {
    for (const payload of payloads) await store.write(batch, String(payload));
  };
  const readSortedLedger = async () => (await store.readLedger()).map(Number).sort((a, b) => a - b);

  it('are full while there is a backlog, in priority order, and store a result for each task', async () => {
    const calls: number[][] = [];
    const row = (payloads: number[], batch: any) => {
      calls.push(payloads);
      return payloads.map((n, index) => ({ n, id: batch.tasks[index].id }));
    };
    const app = await bootWithoutWorker(store, { row: [{ batch: { size: 10, wait: '1h' }, concurrency: 1 }, row] });
    const enqueued = await app.tasks.enqueueMany(
      createRowTasks(30).map((task) => ({ ...task, priority: task.payload })),
    );
    await app.execution.start();
    const finished = await waitForTasks(app, enqueued);

    expect(calls.map(({ length }) => length)).toEqual([10, 10, 10]);
    expect(calls.flat()).toEqual(range(30).reverse());
    expect(finished.map(({ result }) => result)).toEqual(enqueued.map(({ id }, n) => ({ n, id })));
  });

  it('wait for more tasks until they are full', async () => {
    const calls: number[][] = [];
    const app = await bootWithAdmin(store, {
      row: [{ batch: { size: 3, wait: '1h' } }, (all) => void calls.push(all)],
    });
    const enqueued: Array<{ id: string }> = [];
    for (const n of range(3))
      enqueued.push((await Promise.all([app.waitForEvent('claimed'), app.tasks.enqueue('row', n)]))[1]);
    await waitForTasks(app, enqueued);

    expect(calls).toEqual([[0, 1, 2]]);
  });

  it('run when the wait has elapsed', async () => {
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 9, wait: 300 } }, () => [Date.now()]] });
    const [task] = await waitForTasks(app, [await app.tasks.enqueue('row')]);

    // Timers and stored times are rounded to milliseconds.
    expect(task!.result).toBeGreaterThanOrEqual(task!.runAt.getTime() + 295);
  });

  it('count the wait from when a task was due', async () => {
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 9, wait: '1h' } }, writeAll] });
    await waitForTasks(app, [await app.tasks.enqueue('row', 0, { runAt: getDateIn(-HOUR) })]);

    expect(await readSortedLedger()).toEqual([0]);
  });

  it('do not wait in runDue', async () => {
    const app = await bootWithoutWorker(store, { row: [{ batch: { size: 9, wait: '1h' } }, writeAll] });
    await app.tasks.enqueueMany(createRowTasks(2));
    await app.execution.runDue();

    expect(await readSortedLedger()).toEqual([0, 1]);
  });

  it('are released at shutdown while they wait', async () => {
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 9, wait: '1h' } }, writeAll] });
    const [, enqueued] = await Promise.all([app.waitForEvent('claimed'), app.tasks.enqueue('row', 0)]);
    await app.execution.stop();

    expect(await getStatuses(app, [enqueued])).toEqual(['PENDING']);
  });

  it('are bisected until only the failing tasks fail, and the others commit once', async () => {
    const row = async (payloads: number[], batch: any) => {
      await writeAll(payloads, batch);
      const bad = payloads.find((n) => n % 25 === 7);
      if (bad !== undefined) throw new Error(`bad ${bad}`);
    };
    const [app] = await bootThreeWorkers(store, { row: [{ batch: { size: 16 }, retries: 1, backoff: 1 }, row] });
    const finished = await waitForTasks(app, await app.tasks.enqueueMany(createRowTasks(100)));

    expect(finished.map(({ status, retryCount, errorMessage }) => [status, retryCount, errorMessage])).toEqual(
      range(100).map((n) => (n % 25 === 7 ? ['ERROR', 1, `bad ${n}`] : ['COMPLETED', 0, null])),
    );
    expect(await readSortedLedger()).toEqual(range(100).filter((n) => n % 25 !== 7));
  });

  it('fail only the task whose payload is invalid', async () => {
    const enqueued = await (
      await bootWithoutWorker(store)
    ).tasks.enqueueMany([...createRowTasks(3), { type: 'row', payload: 'text' }]);
    const app = await bootWithoutWorker(store, { row: [{ batch: { size: 9 }, payload: z.number() }, writeAll] });
    await app.execution.runDue();

    expect(await getStatuses(app, enqueued)).toEqual(['COMPLETED', 'COMPLETED', 'COMPLETED', 'ERROR']);
  });

  it('commit nothing when the results do not match the payloads', async () => {
    const row = (payloads: number[], batch: any) => writeAll(payloads, batch).then(() => 'done');
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 2 } }, row] });
    const finished = await waitForTasks(app, await app.tasks.enqueueMany(createRowTasks(2)));

    for (const { errorMessage } of finished) expect(errorMessage).toMatch(/one item for each/);
    expect(await readSortedLedger()).toEqual([]);
  });

  it('are also bisected on a timeout', async () => {
    const row = async (payloads: number[], batch: any) => {
      await writeAll(payloads, batch);
      if (payloads.includes(1)) await waitForever();
    };
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 3 }, timeout: '1s' }, row] });
    const finished = await waitForTasks(app, await app.tasks.enqueueMany(createRowTasks(3)));

    expect(finished[1]).toMatchObject({ status: 'ERROR', errorMessage: expect.stringMatching(/timed out/) });
    expect(await readSortedLedger()).toEqual([0, 2]);
  });

  it('snooze as a whole', async () => {
    let calls = 0;
    const row = (payloads: number[], batch: any) =>
      calls++ === 0 ? Promise.reject(batch.snooze('1h')) : writeAll(payloads, batch);
    const app = await bootWithoutWorker(store, { row: [{ batch: { size: 4 } }, row] });
    await app.tasks.enqueueMany(createRowTasks(4));
    await app.execution.runDue({ until: getDateIn(30 * MINUTE) });
    expect(calls).toBe(1);

    await app.execution.runDue({ until: getDateIn(2 * HOUR) });
    expect(await readSortedLedger()).toEqual(range(4));
  });

  it.each([true, false])('run again without a member that is cancelled meanwhile (notify: %s)', async (notify) => {
    const wrote = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    const row = (payloads: number[], batch: any) =>
      writeAll(payloads, batch).then(() => (wrote.resolve(), release.promise));
    const other = await bootWithoutWorker(store, {}, { notify });
    const enqueued = await other.tasks.enqueueMany(createRowTasks(4));
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 4 } }, row] }, { options: { notify } });
    await wrote.promise;
    expect(await other.tasks.cancel(enqueued[1]!.id)).toEqual({ cancelled: 1 });
    release.resolve();
    await waitForTasks(app, enqueued);

    expect(await getStatuses(app, enqueued)).toEqual(['COMPLETED', 'CANCELLED', 'COMPLETED', 'COMPLETED']);
    expect(await readSortedLedger()).toEqual([0, 2, 3]);
  });

  it('leave out a member that is cancelled while they wait', async () => {
    const calls: number[][] = [];
    const row = (payloads: number[]) => void calls.push(payloads);
    const app = await bootWithAdmin(
      store,
      { row: [{ batch: { size: 2, wait: '1h' } }, row] },
      { options: { lease: '1h' } },
    );
    const [, cancelled] = await Promise.all([app.waitForEvent('claimed'), app.tasks.enqueue('row', 'cancelled')]);
    await app.tasks.cancel(cancelled.id);
    const enqueued = await app.tasks.enqueueMany(createRowTasks(2));
    await waitUntil(() => calls.length > 0);

    expect(calls).toEqual([[0, 1]]);
    await waitForTasks(app, enqueued);
  });

  it('commit once when their worker dies after writing', async () => {
    const wrote = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    const options = { batch: { size: 5 } };
    const disconnectable = await bootDisconnectableApp({
      row: [options, (payloads, batch) => writeAll(payloads, batch).then(() => (wrote.resolve(), release.promise))],
    });
    const enqueued = await disconnectable.tasks.enqueueMany(createRowTasks(5));
    await wrote.promise;
    await disconnectable.whileDisconnected(async () => {
      release.resolve();
      await waitForTasks(await bootWithAdmin(store, { row: [options, writeAll] }), enqueued);
    });

    expect(await readSortedLedger()).toEqual(range(5));
  });

  it('contain one task of each ordered group', async () => {
    const calls: string[] = [];
    const app = await bootWithoutWorker(store, {
      row: [{ batch: { size: 9 }, ordered: true }, (payloads) => void calls.push(payloads.sort().join(' '))],
    });
    await app.tasks.enqueueMany(
      ['a1', 'a2', 'b1', 'b2'].map((payload) => ({ type: 'row', payload, group: payload[0] })),
    );
    await app.execution.runDue();

    expect(calls).toEqual(['a1 b1', 'a2 b2']);
  });

  it('count each task against a rate limit', async () => {
    const app = await bootWithoutWorker(store, {
      row: [{ batch: { size: 4 }, rateLimit: { max: 6, per: '1h' } }, writeAll],
    });
    await app.tasks.enqueueMany(createRowTasks(20));
    await app.execution.runDue();

    expect(await readSortedLedger()).toEqual(range(6));
  });

  it('release their dependents, and see the dependencies of each member', async () => {
    const parents = (_: unknown, batch: any) =>
      Promise.all(batch.tasks.map(async (task: any) => getIds(await task.dependencies())));
    const app = await bootWithAdmin(store, { row: [{ batch: { size: 3 } }, parents] });
    const first = await app.tasks.enqueueMany(createRowTasks(3));
    const second = await waitForTasks(
      app,
      await app.tasks.enqueueMany(first.map(({ id }) => ({ type: 'row', after: id }))),
    );

    expect(second.map(({ result }) => result)).toEqual(first.map(({ id }) => [id]));
  });
});
