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

describeStores('listing tasks', (database) => {
  it('lists running, then waiting, then finished tasks, newest first', async () => {
    const blocking = createBlockingHandler();
    const { admin, enqueueTask, tasks } = await startApp(database, {
      worker: true,
      handlers: { ok: () => 1, fail: throwError, slow: blocking.handler },
    });
    const completed = (await tasks.waitFor(await enqueueTask('ok'))).id;
    const failed = (
      await tasks.waitFor(await enqueueTask('fail', 'boom', { ref: { table: 'order', id: 7 }, group: 'a' }))
    ).id;
    const running = await enqueueTask('slow');
    const waiting = await enqueueTask('unhandled');
    await blocking.started;

    const page = await admin.list();
    expect(getIds(page.tasks)).toEqual([running, waiting, failed, completed]);
    expect(page.cursor).toBeNull();
    const json = { payload: undefined, result: undefined, progress: undefined };
    expect(page.tasks[2]).toEqual({ ...(await tasks.get(failed)), ...json });
    expect(getIds((await admin.list({ status: ' processing, Error' })).tasks)).toEqual([running, failed]);
    expect(getIds((await admin.list({ status: 'PROCESSING', type: 'slow' })).tasks)).toEqual([running]);
    blocking.release();
  });

  it('lists a time to the millisecond, even if its seconds are inexact as a float', async () => {
    const { admin, enqueueTasks } = await startApp(database);
    const times = Array.from({ length: 50 }, (_, ms) => Date.parse('2038-06-01T00:00Z') + ms);
    await enqueueTasks(times.length, (n) => ({ type: 'a', runAt: new Date(times[n]!) }));
    expect((await admin.list()).tasks.map(({ runAt }) => +runAt).sort((a, b) => a - b)).toEqual(times);
  });

  it('pages through every combination of conditions without a gap or a repeat', async () => {
    const app = await startApp(database, {
      handlers: { a: () => 1, b: (n) => n % 2 && throwError(`No Mailbox ${n}`), c: throwError },
    });
    const describeTask = (n: number) => ({
      type: 'aabbbcd'[n % 7],
      priority: n % 3,
      ...(n % 4 === 0 && { delay: '1h' }),
      ...(n % 5 < 2 && { group: `g${n % 5}` }),
      ...(n % 3 === 0 && { ref: { table: n % 2 ? 'order' : 'invoice', id: n % 9 } }),
    });
    const ids = await app.enqueueTasks(120, describeTask);
    await app.admin.cancelMany({ ids: ids.slice(0, 15) });
    await app.runDue();
    const all = await Promise.all(ids.map(async (id) => (await app.tasks.get(id))!));

    const conditions: Array<Array<[object, (task: (typeof all)[number]) => boolean]>> = [
      [
        [{ status: 'pending' }, (task) => task.status === 'PENDING'],
        [{ status: ['ERROR', 'CANCELLED'] }, (task) => /ERROR|CANC/.test(task.status)],
      ],
      [[{ type: 'b' }, (task) => task.type === 'b']],
      [[{ group: 'g1' }, (task) => task.group === 'g1']],
      [
        [{ refId: 3 }, (task) => task.ref?.id === '3'],
        [{ refTable: 'order', refId: '3' }, (task) => task.ref?.id === '3' && task.ref.table === 'order'],
      ],
      [[{ error: 'no mailBOX' }, (task) => /No Mailbox/.test(task.errorMessage ?? '')]],
    ];
    let combinations = [{ filter: {}, expected: all }];
    for (const choices of conditions) {
      combinations = combinations.flatMap((combination) => [
        combination,
        ...choices.map(([filter, test]) => ({
          filter: { ...combination.filter, ...filter },
          expected: combination.expected.filter(test),
        })),
      ]);
    }
    for (const { filter, expected } of combinations) {
      const listed = await listAll(app, { ...filter, limit: 4 });
      expect({ filter, ids: sortIds(getIds(listed)) }).toEqual({ filter, ids: sortIds(getIds(expected)) });
      const times = listed.flatMap(({ finishedAt }) => finishedAt?.getTime() ?? []);
      expect(times).toEqual(times.toSorted((a, b) => b - a));
    }
  });

  it('merges many types of very different sizes in order', async () => {
    const app = await startApp(database);
    await app.enqueueTasks(900, (n) => ({ type: n > 300 && n < 800 ? 'busy' : `type${n % 40}` }));
    await app.admin.cancelMany({ status: 'pending' });
    const allIds = getIds((await app.admin.list({ limit: 1000 })).tasks);
    expect(new Set(allIds).size).toBe(900);
    expect(getIds(await listAll(app, { limit: 70 }))).toEqual(allIds);
  });

  it('filters by time, with an inclusive start and an exclusive end', async () => {
    const app = await startApp(database, { handlers: { ok: () => 1 } });
    const id = await app.enqueueTask('ok');
    await app.runDue();
    const at = (await app.tasks.get(id))!.finishedAt!;
    const next = new Date(+at + 1);
    expect(getIds(await listAll(app, { from: at, to: next }))).toEqual([id]);
    expect(await listAll(app, { to: at })).toEqual([]);
    expect(await listAll(app, { from: next })).toEqual([]);
    // A query string decodes "+00:00" as " 00:00".
    expect(getIds(await listAll(app, { from: at.toISOString().replace('Z', ' 00:00') }))).toEqual([id]);
  });

  it('scans a bounded number of errors in each request, and continues from the cursor', async () => {
    const app = await startApp(database, { handlers: { fail: throwError, bulk: throwSharedError } });
    const expectedId = await app.enqueueTask('fail', "100% of the_rows .* '$1'");
    await app.runDue();
    await app.enqueueTasks(2_200, () => ({ type: 'bulk' }));
    await app.runDue();

    const first = await app.admin.list({ error: '% of the_' });
    expect(first).toEqual({ tasks: [], cursor: expect.any(String) });
    expect(getIds((await app.admin.list({ error: '% of the_', cursor: first.cursor! })).tasks)).toEqual([expectedId]);
    expect(getIds(await listAll(app, { error: ".* '$1'" }))).toEqual([expectedId]);
  });

  it('rejects a cursor that it did not issue, and treats a malformed id as unknown', async () => {
    const { admin, enqueueTasks } = await startApp(database);
    await enqueueTasks(3, () => ({ type: 'a' }));
    const encode = (text: string) => Buffer.from(text).toString('base64url');
    for (const cursor of [
      '???',
      encode('9:1'),
      encode('1:x'),
      encode('2:x\ty'),
      encode('1:{"$gt":0}'),
      encode('1:\0'),
    ]) {
      await expect(admin.list({ cursor })).rejects.toMatchObject({ code: 'INVALID_INPUT', field: 'cursor' });
    }
    for (const id of ['abc', '99999999999999999999999', "1' OR 1=1", '-1']) {
      await expect(admin.get(id)).rejects.toMatchObject({ code: 'TASK_NOT_FOUND' });
      await expect(admin.retry(id)).rejects.toMatchObject({ code: 'TASK_NOT_FOUND' });
      expect((await admin.list({ ids: [id] })).tasks).toEqual([]);
    }
  });
});
