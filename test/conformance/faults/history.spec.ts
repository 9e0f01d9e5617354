import { expect, it } from '@jest/globals';
import { waitForAbort, waitUntil } from '../../support/expectations.ts';
import { getAttempts, enqueueAll, createManualWorker, getStore } from '../../support/faults.ts';
import { describeStores } from '../../support/queue-app.ts';

describeStores("a task's history", (store) => {
  it('has the worker, the times and the error of every attempt, however it ended', async () => {
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue('saga');
    const expiredWorker = await createManualWorker(app, store);
    await expiredWorker.claim('saga');
    const waiting = Promise.withResolvers<void>();
    const steps = [
      function decline() {
        throw new Error('declined');
      },
      (task: any) => Promise.reject(task.snooze(1)),
      (task: any) => (waiting.resolve(), waitForAbort(task.signal)),
      () => 'done',
    ];
    const setup = {
      options: { shutdownTimeout: 0 },
      handlers: { saga: [{ retries: 1, backoff: 1 }, (_: unknown, task: any) => steps.shift()!(task)] as any },
    };
    const first = await store.boot(setup);
    await waiting.promise;
    await first.close();
    await store.boot(setup);
    await app.tasks.waitFor(id);

    const attempts = await getAttempts(app, id);
    expect(attempts).toMatchObject([
      { outcome: 'crashed', worker: expiredWorker.id, error: expect.stringContaining('stopped responding') },
      { outcome: 'failed', error: 'declined', stack: expect.stringMatching(/at .*decline/) },
      { outcome: 'snoozed', error: null },
      { outcome: 'interrupted', error: expect.stringContaining('shut down') },
      { outcome: 'completed', error: null },
    ]);
    expect(new Set(attempts.map(({ worker }) => worker)).size).toBe(3);
    const times = attempts.flatMap(({ startedAt, finishedAt }) => [startedAt.getTime(), finishedAt.getTime()]);
    expect(times).toEqual(times.toSorted((a, b) => a - b));
  });

  it('keeps the last 50 attempts', async () => {
    const fail = (_: unknown, task: any) => Promise.reject(new Error(`attempt ${task.attempt}`));
    const app = await store.boot({ handlers: { fail: [{ retries: 54, backoff: 0 }, fail] } });
    const { id } = await app.tasks.enqueue('fail');
    await app.tasks.waitFor(id);

    expect((await getAttempts(app, id)).map(({ error }) => error)).toEqual(
      Array.from({ length: 50 }, (_, n) => `attempt ${n + 6}`),
    );
  });
});

describeStores('retention', (store) => {
  const handlers = { succeed: () => {}, bad: () => Promise.reject(new Error('bad')) };

  it('prunes COMPLETED and CANCELLED, and keeps ERROR, unfinished tasks and the parent of an unfinished task', async () => {
    const app = await store.boot({ options: { worker: false }, handlers });
    const enqueueTask = async (type: string, options = {}) => (await app.tasks.enqueue(type, null, options)).id;
    const [parent, error, unhandled] = [
      await enqueueTask('succeed'),
      await enqueueTask('bad'),
      await enqueueTask('unknown'),
    ];
    const child = await enqueueTask('succeed', { after: parent, delay: '1h' });
    const cancelled = await enqueueTask('succeed', { delay: '1h' });
    const completed = await enqueueAll(app, 'succeed', 2_500);
    await app.tasks.cancel(cancelled);
    await app.execution.runDue();
    const filterExistingIds = async (ids: string[]) => (await getStore(app).requests.find({ ids })).map(({ id }) => id);
    expect(await filterExistingIds([cancelled, ...completed])).toHaveLength(2_501);

    await store.boot({ options: { retention: 100 }, handlers });
    await waitUntil(async () => (await filterExistingIds([cancelled, ...completed])).length === 0);
    expect(await filterExistingIds([parent, error, unhandled, child])).toEqual([parent, error, unhandled, child]);

    await app.tasks.cancel(child);
    await waitUntil(async () => (await filterExistingIds([parent, child])).length === 0);
  });

  it("applies each status's own retention, and prunes nothing early", async () => {
    const retention = { completed: '1h', error: 0 };
    const app = await store.boot({ options: { retention }, handlers });
    const completed = await app.tasks.enqueue('succeed');
    await app.tasks.waitFor(completed.id);
    const error = await app.tasks.enqueue('bad');

    await waitUntil(async () => (await app.tasks.get(error.id)) === null);
    expect(await app.tasks.get(completed.id)).toMatchObject({ status: 'COMPLETED' });
  });
});
