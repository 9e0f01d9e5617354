import { expect, it } from '@jest/globals';
import {
  describeStores,
  throwError,
  throwSharedError,
  createBlockingHandler,
  getIds,
  listAll,
  sortIds,
  startApp,
} from './app.ts';

const wrongStateError = (text: string) => ({ code: 'WRONG_STATE', message: expect.stringContaining(text) });

describeStores('changing tasks', (database) => {
  it('resets the retry count of a retried task, and keeps its id and history', async () => {
    let shouldFail = true;
    const { admin, enqueueTask, runDue } = await startApp(database, {
      handlers: { mail: [{ retries: 1, backoff: 0 }, () => (shouldFail ? throwError('bounced') : 'sent')] },
    });
    const id = await enqueueTask('mail', { to: 'ada' }, { priority: 3, group: 'g', ref: { table: 'order', id: 1 } });
    await runDue();
    expect(await admin.get(id)).toMatchObject({ status: 'ERROR', retryCount: 1 });

    await admin.retry(id);
    expect(await admin.get(id)).toMatchObject({ status: 'PENDING', retryCount: 0, finishedAt: null, startedAt: null });
    await runDue();
    expect((await admin.get(id)).attempts).toHaveLength(4);

    shouldFail = false;
    await admin.retry(id);
    await runDue();
    const task = await admin.get(id);
    expect(task).toMatchObject({ status: 'COMPLETED', result: 'sent', errorMessage: null, payload: { to: 'ada' } });
    expect(task).toMatchObject({ priority: 3, group: 'g', ref: { table: 'order', id: '1' } });
    expect(task.attempts.map(({ outcome }) => outcome)).toEqual(['failed', 'failed', 'failed', 'failed', 'completed']);
    expect(task.attempts[0]).toEqual({
      outcome: 'failed',
      error: 'bounced',
      stack: expect.stringContaining('actions.spec.ts'),
      worker: expect.any(String),
      startedAt: expect.any(Date),
      finishedAt: expect.any(Date),
    });
    await expect(admin.retry(id)).rejects.toMatchObject(wrongStateError('COMPLETED'));
  });

  it('requeues once when several admins retry at once', async () => {
    const { admin, enqueueTask, runDue } = await startApp(database, { handlers: { fail: throwError } });
    const id = await enqueueTask('fail');
    await runDue();
    const results = await Promise.allSettled(Array.from({ length: 6 }, () => admin.retry(id)));
    expect(results.map((result) => (result.status === 'fulfilled' ? 'ok' : String(result.reason.code))).sort()).toEqual(
      [...Array(5).fill('WRONG_STATE'), 'ok'],
    );
    await runDue();
    expect((await admin.get(id)).attempts).toHaveLength(2);
  });

  it('cancels a running task, and commits its retry although the first claim was fenced', async () => {
    const blocking = createBlockingHandler();
    const app = await startApp(database, {
      worker: true,
      handlers: {
        slow: async (payload, task) => {
          await app.enqueueTask('written');
          return blocking.handler(payload, task);
        },
      },
    });
    const id = await app.enqueueTask('slow');
    await blocking.started;
    for (const action of ['retry', 'runNow', 'delete'] as const) {
      await expect(app.admin[action](id)).rejects.toMatchObject(wrongStateError('PROCESSING'));
    }
    await app.admin.cancel(id);
    await expect(app.admin.cancel(id)).rejects.toMatchObject(wrongStateError('CANCELLED'));

    await app.admin.retry(id);
    blocking.release();
    expect((await app.tasks.waitFor(id)).status).toBe('COMPLETED');
    expect((await app.admin.get(id)).attempts.map(({ outcome }) => outcome)).toEqual(['cancelled', 'completed']);
    expect(await listAll(app, { type: 'written' })).toHaveLength(1);
  });

  it('rejects a retry if another task owns the key, and reports the owner', async () => {
    const { admin, enqueueTask, runDue, tasks } = await startApp(database, { handlers: { fail: throwError } });
    const first = await enqueueTask('fail', 1, { uniqueKey: 'k' });
    await runDue();
    const second = await enqueueTask('fail', 2, { uniqueKey: 'k', uniqueFor: '1h' });
    await expect(admin.retry(first)).rejects.toMatchObject(wrongStateError(`task ${second} holds`));
    await runDue();
    await expect(admin.retry(first)).rejects.toMatchObject(wrongStateError(`task ${second} holds`));
    expect((await admin.get(first)).status).toBe('ERROR');

    await admin.retry(second);
    expect(await tasks.enqueue('fail', 3, { uniqueKey: 'k' })).toEqual({ id: second, created: false });
  });

  it('retries one of several failures with the same key', async () => {
    const app = await startApp(database, { handlers: { fail: throwError } });
    for (let n = 0; n < 3; n++) await app.enqueueTask('fail', n, { uniqueKey: 'k' }).then(app.runDue);
    const result = await app.admin.retryMany({ type: 'fail' });
    const [pending] = await listAll(app, { status: 'pending' });
    expect(result).toMatchObject({ count: 1, skipped: 2 });
    expect(result.refusals.map(({ reason, other }) => [reason, other])).toEqual(Array(2).fill(['key', pending!.id]));
  });

  it('retries a chain, with each task after its dependency', async () => {
    let shouldFail = true;
    const order: number[] = [];
    const { admin, enqueueTask, runDue } = await startApp(database, {
      handlers: { step: (n) => (shouldFail ? throwError('down') : order.push(n)) },
    });
    const ids = [await enqueueTask('step', 0)];
    for (let n = 1; n < 4; n++) ids.push(await enqueueTask('step', n, { after: [ids.at(-1)], priority: n }));
    await runDue();
    await expect(admin.retry(ids[1]!)).rejects.toMatchObject(wrongStateError(`depends on task ${ids[0]}`));

    shouldFail = false;
    expect(await admin.retryMany({ status: 'error,cancelled' })).toEqual({ count: 4, skipped: 0, refusals: [] });
    await runDue();
    expect(order).toEqual([0, 1, 2, 3]);
  });

  it('retries a task whose completed dependency was deleted', async () => {
    const { admin, enqueueTask, runDue } = await startApp(database, { handlers: { ok: () => 1, fail: throwError } });
    const parent = await enqueueTask('ok');
    const child = await enqueueTask('fail', 'boom', { after: [parent] });
    await runDue();
    await admin.delete(parent);
    await admin.retry(child);
    await runDue();
    expect(await admin.get(child)).toMatchObject({ status: 'ERROR', attempts: [{}, {}] });
  });

  it('runs a delayed task now, but not before its dependency', async () => {
    const { admin, enqueueTask, runDue } = await startApp(database, { handlers: { ok: () => 1 } });
    const delayed = await enqueueTask('ok', 1, { delay: '1h' });
    const blocked = await enqueueTask('ok', 2, { delay: '1h', after: [await enqueueTask('unhandled')] });
    expect((await admin.runNowMany({ type: 'ok' })).count).toBe(2);
    await admin.runNow(delayed);
    await runDue();
    expect((await admin.get(delayed)).status).toBe('COMPLETED');
    expect((await admin.get(blocked)).waiting?.reason).toBe('dependency');
  });

  it('deletes only finished tasks that have no unfinished dependent', async () => {
    const { admin, enqueueTask, runDue, tasks } = await startApp(database, { handlers: { ok: () => 1 } });
    const parent = await enqueueTask('ok');
    const child = await enqueueTask('unhandled', 1, { after: [parent] });
    await runDue();
    await expect(admin.delete(child)).rejects.toMatchObject(wrongStateError('PENDING'));
    await expect(admin.delete(parent)).rejects.toMatchObject(wrongStateError(`task ${child}`));
    await admin.cancel(child);
    expect((await admin.deleteMany({ ids: [parent, child] })).count).toBe(2);
    expect(await tasks.get(parent)).toBeFalsy();
    await expect(admin.delete(parent)).rejects.toMatchObject({ code: 'TASK_NOT_FOUND' });
  });

  it('excludes cancelled tasks from a bulk retry that does not select them', async () => {
    const app = await startApp(database, { handlers: { fail: throwError } });
    const [failed, cancelled] = await app.enqueueTasks(2, () => ({
      type: 'fail',
      group: 'g',
      ref: { table: 't', id: 1 },
    }));
    await app.admin.cancel(cancelled!);
    for (const filter of [{ type: 'fail' }, { group: 'g' }, { refId: '1' }]) {
      await app.runDue();
      await app.admin.retryMany(filter);
      expect(getIds(await listAll(app, { status: 'pending' }))).toEqual([failed]);
    }
    expect((await app.admin.retryMany({ status: 'cancelled' })).count).toBe(1);
  });

  it('retries each task once in a bulk retry, although workers fail them again', async () => {
    const app = await startApp(database, { worker: true, handlers: { fail: throwSharedError } });
    const ids = await app.enqueueTasks(1_300, () => ({ type: 'fail' }));
    await app.runDue();
    await Promise.all(ids.map((id) => app.tasks.waitFor(id)));
    const progress: number[] = [];
    const result = await app.admin.retryMany({ type: 'fail' }, { onProgress: (count) => progress.push(count) });
    expect(result.count).toBe(1_300);
    expect(progress).toEqual([500, 1_000, 1_300]);
  });

  it('cancels all the matches, over several batches, and no others', async () => {
    const app = await startApp(database);
    const ids = await app.enqueueTasks(1_400, (n) => ({
      type: n % 4 ? 'a' : 'b',
      priority: n % 3,
      delay: (n % 2) * 60_000,
    }));
    expect((await app.admin.cancelMany({ type: 'a' })).count).toBe(1_050);
    const remaining = await listAll(app, { status: 'pending', limit: 1000 });
    expect(sortIds(getIds(remaining))).toEqual(sortIds(ids.filter((_, n) => n % 4 === 0)));
  });

  it('rejects a bulk filter that is empty, misspelt, undefined or for an inapplicable status', async () => {
    const { admin, enqueueTask } = await startApp(database);
    const id = await enqueueTask('a');
    const invalidFilters: Array<[unknown, string]> = [
      [undefined, 'filter'],
      [{}, 'filter'],
      [{ status: 'pending', typ: 'b' }, 'typ'],
      [{ status: 'pending', type: undefined }, 'type'],
      [{ status: 'pending', type: null }, 'type'],
      [{ status: 'pending', type: '' }, 'type'],
      [{ type: { $ne: 'b' } }, 'type'],
      [{ ids: [] }, 'ids'],
      [{ refTable: 'order' }, 'refId'],
      [{ status: 'completed' }, 'status'],
    ];
    for (const [filter, field] of invalidFilters) {
      await expect(admin.cancelMany(filter as never)).rejects.toMatchObject({ code: 'INVALID_INPUT', field });
    }
    expect((await admin.get(id)).status).toBe('PENDING');
  });

  it('pauses a type on other instances, and notifies them on resume', async () => {
    const worker = await startApp(database, { worker: true, handlers: { a: () => 1, b: () => 1 } });
    const { admin, enqueueTask, tasks } = await startApp(database, { schema: worker.schema });
    expect(await admin.pause(' a ')).toEqual({ type: 'a', paused: true });
    const paused = await enqueueTask('a');
    await tasks.waitFor(await enqueueTask('b'));
    await worker.runDue();
    expect((await admin.get(paused)).waiting?.reason).toBe('paused');
    await admin.resume('a');
    expect((await tasks.waitFor(paused)).status).toBe('COMPLETED');
  });
});
