import { expect, it } from '@jest/globals';
import { getErrorPattern } from '../../src/admin/error-pattern.ts';
import { QueueRuntime } from '../../src/core/queue-runtime.ts';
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

it.each([
  ['Order 1042 not found', 'Order … not found'],
  ['No mailbox for ada.l+shop@example.com.', 'No mailbox for ….'],
  ['connect ECONNREFUSED 10.0.0.7:5432', 'connect ECONNREFUSED …:…'],
  ['No row 3f2b8c1e-aaaa-4bbb-8ccc-0123456789ab', 'No row …'],
  ['Request 77 failed with status code 503', 'Request … failed with status code 503'],
])('reduces %j to its pattern', (message, pattern) => {
  expect(getErrorPattern(message)).toBe(pattern);
});

describeStores('the overview', (database) => {
  it('counts each kind of task for each type', async () => {
    const blocking = createBlockingHandler();
    const handlers = {
      a: (n: number) => (n === 0 ? blocking.handler(n, { signal: new EventTarget() }) : n === 1 && throwError(n)),
      idle: () => 1,
    };
    const { admin, enqueueTask, enqueueTasks, tasks } = await startApp(database, { worker: true, handlers });
    const [running, ...others] = await enqueueTasks(4, () => ({ type: 'a' }));
    await Promise.all([blocking.started, ...others.map((id) => tasks.waitFor(id))]);
    await enqueueTask('a', 9, { after: [running] });
    await admin.cancel(await enqueueTask('a', 9, { delay: '1h' }));
    await enqueueTask('a', 9, { delay: '1h' });
    await enqueueTask('orphan');
    await enqueueTask('orphan', 1, { runAt: new Date(Date.now() - 3_600_000) });
    await admin.pause('future');

    const stats = await admin.stats();
    const zeroCounts = { ready: 0, scheduled: 0, blocked: 0, processing: 0, completed: 0, error: 0, cancelled: 0 };
    const counts = { ready: 0, scheduled: 1, blocked: 1, processing: 1, completed: 2, error: 1, cancelled: 1 };
    expect(stats).toMatchObject({
      workers: 1,
      total: { counts: { ...counts, ready: 2 }, estimated: [] },
      types: [
        { type: 'a', workers: 1, paused: false, counts, oldestDueMs: null },
        { type: 'future', workers: 0, paused: true, counts: zeroCounts },
        { type: 'idle', workers: 1, counts: zeroCounts, failureRate: null },
        { type: 'orphan', workers: 0, counts: { ...zeroCounts, ready: 2 } },
      ],
    });
    expect(Math.round(stats.total.oldestDueMs! / 60_000)).toBe(60);
    expect(await admin.workers()).toMatchObject([{ alive: true, concurrency: 25, types: ['a', 'idle'] }]);
    blocking.release();
  });

  it('counts a delayed task as ready once it is due, although no worker runs', async () => {
    const { admin, enqueueTask } = await startApp(database);
    await enqueueTask('a', 1, { delay: 50 });
    await new Promise((resolve) => setTimeout(resolve, 100));
    expect((await admin.stats()).total.counts).toMatchObject({ ready: 1, scheduled: 0 });
    expect((await admin.series()).points.at(-1)!.backlog).toBe(1);
  });

  it('estimates a large backlog, marks it as estimated, and still counts a rare type exactly', async () => {
    // The test has its own schema, so that its tasks need not be deleted before the next test.
    const { admin, enqueueTasks } = await startApp(database, { schema: 'large' });
    await enqueueTasks(45_000, (n) => ({ type: n % 9_000 === 7 ? 'rare' : 'common', payload: 'x'.repeat(150) }));
    const [common, rare] = (await admin.stats()).types;
    expect(rare).toMatchObject({ counts: { ready: 5 }, estimated: [] });
    expect(Math.abs(common!.counts.ready - 44_995)).toBeLessThanOrEqual(
      common!.estimated.includes('ready') ? 2_000 : 0,
    );
    expect(Math.abs((await admin.series()).points.at(-1)!.backlog - 45_000)).toBeLessThan(2_000);
    expect((await admin.series({ type: 'rare' })).points.at(-1)!.backlog).toBe(5);
  });

  it('derives rates, durations and the past backlog from recorded activity', async () => {
    const { app, admin, enqueueTask } = await startApp(database);
    const { maintenance } = await app.get(QueueRuntime).open();
    // Ten attempts that had each waited for five minutes, and a task that has been due for ten.
    await maintenance.recordActivity([
      { type: 'a', completed: 8, failed: 2, runMs: 500, maxRunMs: 120, waitMs: 10 * 300_000 },
    ]);
    await enqueueTask('b', 1, { runAt: new Date(Date.now() - 600_000) });

    expect((await admin.stats()).types[0]).toMatchObject({
      completedPerMinute: 1.6,
      failedPerMinute: 0.4,
      failureRate: 0.2,
      meanRunMs: 50,
      maxRunMs: 120,
      meanWaitMs: 300_000,
    });
    const { stepMs, points } = await admin.series();
    const getBacklogMinutesAgo = (minutes: number) => points.at(-1 - minutes * 6)!.backlog;
    expect([stepMs, points.length]).toEqual([10_000, 90]);
    expect([12, 8, 3, 0].map(getBacklogMinutesAgo)).toEqual([0, 1, 11, 1]);
    expect(points.filter(({ completed }) => completed > 0)).toMatchObject([{ completed: 8, failed: 2 }]);
    expect((await admin.series({ window: '2m', type: 'a' })).points[0]!.backlog).toBe(10);
    await expect(admin.series({ window: '2d' })).rejects.toMatchObject({ field: 'window' });
  });

  it("groups failures, and a group's filter retries exactly that group", async () => {
    const app = await startApp(database, { handlers: { a: throwError, b: throwError } });
    const missing = await app.enqueueTasks(3, (n) => ({ type: 'a', payload: `Order ${n} not found` }));
    await app.enqueueTask('a', 'Order 1 not found, again');
    await app.enqueueTask('b', 'Order 1 not found');
    await app.runDue();

    const { groups, examined, truncated } = await app.admin.failures();
    expect([groups.map(({ count }) => count), examined, truncated]).toEqual([[3, 1, 1], 5, false]);
    expect(groups[0]).toMatchObject({ type: 'a', pattern: 'Order … not found' });
    await app.admin.retryMany(groups[0]!.filter);
    expect(sortIds(getIds(await listAll(app, { status: 'pending' })))).toEqual(sortIds(missing));
  });

  it("includes a rare type's failure when another type fills the scan", async () => {
    const app = await startApp(database, { handlers: { rare: throwError, frequent: throwSharedError } });
    await app.enqueueTask('rare', 'declined').then(app.runDue);
    await app.enqueueTasks(2_100, () => ({ type: 'frequent' })).then(app.runDue);
    const { groups, truncated } = await app.admin.failures();
    expect([groups.map(({ type }) => type), truncated]).toEqual([['frequent', 'rare'], true]);
    expect((await app.admin.retryMany(groups[0]!.filter)).count).toBe(2_100);
  });
});
