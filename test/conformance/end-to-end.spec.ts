import { expect, it } from '@jest/globals';
import { describeStores } from '../support/queue-app.ts';

describeStores('a task from enqueue to its end', (store) => {
  it('commits its writes and stores its result', async () => {
    const { tasks } = await store.boot({
      handlers: {
        async writeRecord({ amount }, task) {
          await store.write(task, `written ${amount}`);
          return { ok: true };
        },
      },
    });
    const { id, created } = await tasks.enqueue('writeRecord', { amount: 5 }, { ref: { table: 'order', id: 7 } });

    expect(created).toBe(true);
    expect(await tasks.waitFor(id)).toMatchObject({
      status: 'COMPLETED',
      result: { ok: true },
      ref: { table: 'order', id: '7' },
    });
    expect(await store.readLedger()).toEqual(['written 5']);
  });

  it('rolls back, retries and ends in ERROR', async () => {
    const { tasks } = await store.boot({
      handlers: {
        writeRecord: [
          { retries: 2, backoff: 10 },
          async (_, task) => {
            await store.write(task, 'written');
            throw new Error(`declined on attempt ${task.attempt}`);
          },
        ],
      },
    });
    const { id } = await tasks.enqueue('writeRecord');

    expect(await tasks.waitFor(id)).toMatchObject({
      status: 'ERROR',
      retryCount: 2,
      errorMessage: 'declined on attempt 3',
    });
    expect(await store.readLedger()).toEqual([]);
  });

  it('runs each task of a backlog once', async () => {
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: { writeRecord: (n, task) => (n % 10 === 0 ? store.write(task, String(n)) : n) },
    });
    const enqueued = await tasks.enqueueMany(
      Array.from({ length: 3_000 }, (_, n) => ({ type: 'writeRecord', payload: n })),
    );
    await execution.runDue();

    expect((await store.readLedger()).map(Number).sort((a, b) => a - b)).toEqual(
      Array.from({ length: 300 }, (_, n) => n * 10),
    );
    expect(await tasks.get(enqueued[2_999]!.id)).toMatchObject({ status: 'COMPLETED', result: 2_999 });
  });

  it('supports dependencies, keys, order, batches and schedules', async () => {
    const writeEntry = (payload: string, task: any) => store.write(task, payload);
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: {
        writeEntry,
        inOrder: [{ ordered: true, rateLimit: { max: 2, per: '1m' } }, writeEntry],
        many: [{ batch: { size: 10 } }, (payloads, batch) => store.write(batch, payloads.join('+'))],
        nightly: [{ schedule: { cron: '0 0 1 1 *', payload: 'new year' } }, writeEntry],
      },
    });
    const first = await tasks.enqueue('writeEntry', 'first', { uniqueKey: 'k', delay: '1h' });
    expect(await tasks.enqueue('writeEntry', 'again', { uniqueKey: 'k' })).toEqual({ id: first.id, created: false });
    await tasks.enqueue('writeEntry', 'second', { after: first.id });
    await execution.runDue({ types: ['writeEntry'], until: new Date(Date.now() + 2 * 3_600_000) });
    await tasks.enqueueMany(['a', 'b', 'c'].map((payload) => ({ type: 'inOrder', payload })));
    await execution.runDue({ types: ['inOrder'] });
    await tasks.enqueueMany(['x', 'y'].map((payload) => ({ type: 'many', payload })));
    await execution.runDue({ types: ['many'] });
    await execution.runDue({ types: ['nightly'], until: new Date(Date.UTC(new Date().getUTCFullYear() + 1, 0, 1)) });

    expect(await store.readLedger()).toEqual(['first', 'second', 'a', 'b', 'x+y', 'new year']);
  });

  it('is aborted and rolled back when it is cancelled', async () => {
    const wrote = Promise.withResolvers<void>();
    const aborted = Promise.withResolvers<void>();
    const { tasks } = await store.boot({
      handlers: {
        async writeRecord(_, task) {
          await store.write(task, 'written');
          task.signal.addEventListener('abort', aborted.resolve);
          wrote.resolve();
          await aborted.promise;
        },
      },
    });
    const { id } = await tasks.enqueue('writeRecord');
    await wrote.promise;

    expect(await tasks.cancel(id)).toEqual({ cancelled: 1 });
    await aborted.promise;
    expect(await tasks.get(id)).toMatchObject({ status: 'CANCELLED' });
    expect(await store.readLedger()).toEqual([]);
  });
});
