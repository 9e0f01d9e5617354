import { expect, it } from '@jest/globals';
import { getRejection } from '../support/expectations.ts';
import { describeStores } from '../support/queue-app.ts';

const NO_WORKER = { options: { worker: false } };

describeStores('get, findByRef and waitFor', (store) => {
  it('treat every unknown or malformed id as not found', async () => {
    const { tasks } = await store.boot(NO_WORKER);
    for (const id of ['404', '0', '-1', '9'.repeat(30), "1'; --", '{1}', '$ne', 'f'.repeat(24)]) {
      expect(await tasks.get(id)).toBeNull();
      expect(await tasks.cancel(id)).toEqual({ cancelled: 0 });
      await expect(tasks.waitFor(id)).rejects.toMatchObject({ code: 'TASK_NOT_FOUND' });
      await expect(tasks.reschedule(id, new Date())).rejects.toMatchObject({ code: 'TASK_NOT_FOUND' });
    }
  });

  it('find finished and unfinished tasks of one row, oldest first', async () => {
    const { tasks, execution } = await store.boot({ ...NO_WORKER, handlers: { t() {} } });
    const ref = { table: 'order', id: 7 };
    await tasks.enqueueMany([
      ...Array.from({ length: 12 }, (_, n) => ({ type: 't', payload: n, ref, delay: n % 2 ? '1h' : 0 })),
      { type: 't', ref: { table: 'order', id: 70 } },
      { type: 't', ref: { table: 'Order', id: 7 } },
    ]);
    await execution.runDue();

    expect(
      (await tasks.findByRef({ table: 'order', id: '7' })).map(({ payload, status }) => [payload, status]),
    ).toEqual(Array.from({ length: 12 }, (_, n) => [n, n % 2 ? 'PENDING' : 'COMPLETED']));
  });

  it('never miss or duplicate a task that is finishing', async () => {
    const { tasks, execution } = await store.boot({
      options: { worker: false, concurrency: 2 },
      handlers: { t: (_, task) => store.write(task, 'ran') },
    });
    const ref = { table: 'order', id: 7 };
    const enqueued = await tasks.enqueueMany(Array.from({ length: 150 }, () => ({ type: 't', ref })));
    const ids = enqueued.map(({ id }) => id);
    const run = { isFinished: false };
    const running = execution.runDue().finally(() => (run.isFinished = true));
    while (!run.isFinished) {
      const found = await tasks.findByRef(ref);
      expect(found.map(({ id }) => id)).toEqual(ids);
      expect(await tasks.get(found.find(({ status }) => status === 'PROCESSING')?.id ?? ids[0]!)).not.toBeNull();
    }
    await running;
  });

  it('wait for tasks that another instance finishes, in any status', async () => {
    const { tasks } = await store.boot(NO_WORKER);
    const [good, bad, dropped] = await tasks.enqueueMany([{ type: 'good' }, { type: 'bad' }, { type: 'dropped' }]);
    const waits = Promise.all([good, good, bad, dropped].map((task) => tasks.waitFor(task!.id)));
    const worker = await store.boot({ handlers: { good: () => 1, bad: () => Promise.reject(new Error('declined')) } });
    await worker.tasks.cancel(dropped!.id);

    expect(await waits).toMatchObject([
      { status: 'COMPLETED', result: 1, finishedAt: expect.any(Date) },
      { status: 'COMPLETED' },
      { status: 'ERROR', errorMessage: 'declined' },
      { status: 'CANCELLED' },
    ]);
  });

  it('stop waiting on a timeout, a signal or shutdown, and leave the task unchanged', async () => {
    const [{ tasks, close }, other] = [await store.boot(NO_WORKER), await store.boot(NO_WORKER)];
    const { id } = await tasks.enqueue('t');
    const controller = new AbortController();
    const stopped = getRejection(tasks.waitFor(id, { signal: controller.signal, timeout: '40d' }));
    const endless = getRejection(tasks.waitFor(id, { timeout: false }));

    await expect(tasks.waitFor(id, { timeout: 30 })).rejects.toMatchObject({ code: 'WAIT_TIMEOUT' });
    await expect(tasks.waitFor(id, { signal: AbortSignal.abort('early') })).rejects.toBe('early');
    controller.abort('gone');
    expect(await stopped).toBe('gone');
    await close();
    expect(await endless).toMatchObject({ code: 'QUEUE_CLOSED' });
    expect(await other.tasks.get(id)).toMatchObject({ status: 'PENDING' });
  });

  it('show a running task, and keep working after a handler was the first to wait', async () => {
    const waited = Promise.withResolvers<void>();
    const finish = Promise.withResolvers<void>();
    const { tasks } = await store.boot({
      handlers: {
        quick() {},
        async slow(id) {
          await tasks.waitFor(id);
          waited.resolve();
          await finish.promise;
        },
      },
    });
    const { id } = await tasks.enqueue('slow', (await tasks.enqueue('quick')).id);
    await waited.promise;
    expect(await tasks.get(id)).toMatchObject({ status: 'PROCESSING', startedAt: expect.any(Date), finishedAt: null });
    finish.resolve();

    expect(await tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED' });
  });
});
