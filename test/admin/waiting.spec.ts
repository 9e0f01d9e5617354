import { expect, it } from '@jest/globals';
import { describeStores, throwError, createBlockingHandler, startApp } from './app.ts';

describeStores('the waiting reason', (database) => {
  it('reports a delay, a backoff, a dependency or a missing worker', async () => {
    const { admin, enqueueTask, runDue } = await startApp(database, {
      handlers: { fail: [{ retries: 1, backoff: '1h' }, throwError] },
    });
    const runAt = new Date(Date.UTC(2100, 0));
    const delayed = await enqueueTask('other', 1, { runAt });
    const failing = await enqueueTask('fail');
    const orphan = await enqueueTask('other');
    const child = await enqueueTask('other', 1, { after: [orphan] });
    await runDue();

    expect((await admin.get(delayed)).waiting).toMatchObject({ reason: 'scheduled', until: runAt });
    expect((await admin.get(failing)).waiting).toMatchObject({ reason: 'backoff', until: expect.any(Date) });
    expect((await admin.get(orphan)).waiting).toMatchObject({ reason: 'no-worker' });
    expect(await admin.get(child)).toMatchObject({
      waiting: { reason: 'dependency', taskId: orphan },
      dependencies: [{ id: orphan, status: 'PENDING' }],
      dependencyCount: 1,
    });
  });

  it('finds the one unfinished dependency among more than it lists', async () => {
    const { admin, enqueueTask, enqueueTasks, runDue } = await startApp(database, { handlers: { ok: () => 1 } });
    const parents = await enqueueTasks(300, (n) => ({ type: n === 150 ? 'unhandled' : 'ok' }));
    const child = await enqueueTask('ok', 1, { after: parents });
    await runDue();
    const task = await admin.get(child);
    expect(task).toMatchObject({ dependencyCount: 300, waiting: { reason: 'dependency', taskId: parents[150] } });
    expect(task.dependencies).toHaveLength(100);
  });

  it.each([
    ['ordered', { ordered: true }, { group: 'g' }, true],
    ['concurrency', { globalConcurrency: 1 }, {}, false],
    ['concurrency', { globalConcurrency: { max: 1, scope: 'group' } }, { group: 'g' }, false],
    ['rate-limit', { rateLimit: { max: 1, per: '1h' } }, {}, false],
    ['rate-limit', { rateLimit: { max: 1, per: '1h', scope: 'group' } }, { group: 'g' }, false],
    ['debounce', {}, { debounce: { key: 'k', wait: 1 } }, true],
    ['queued', { concurrency: 1 }, {}, false],
  ])('reports "%s" behind a running task with %j', async (reason, limits, options, hasTaskId) => {
    const blocking = createBlockingHandler();
    const { admin, enqueueTask } = await startApp(database, {
      worker: true,
      handlers: { slow: [limits, blocking.handler] },
    });
    const first = await enqueueTask('slow', 1, options);
    await blocking.started;
    const second = await enqueueTask('slow', 2, options);

    const { waiting } = await admin.get(second);
    expect([waiting?.reason, waiting?.taskId]).toEqual([reason, hasTaskId ? first : undefined]);
    if (reason === 'rate-limit') expect(+waiting!.until! - Date.now()).toBeGreaterThan(3_500_000);
    expect(await admin.get(first)).toMatchObject({ status: 'PROCESSING', waiting: null, worker: expect.any(String) });
    blocking.release();
  });
});
