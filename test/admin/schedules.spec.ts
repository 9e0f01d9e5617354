import { expect, it } from '@jest/globals';
import { describeStores, throwError, listAll, startApp } from './app.ts';

const YEARLY = '0 3 1 1 *';

describeStores('schedules', (database) => {
  it('lists declared and run-time schedules, a page at a time', async () => {
    const { admin, tasks, runDue } = await startApp(database, {
      worker: true,
      handlers: { report: [{ schedule: { cron: YEARLY, timeZone: 'Asia/Tokyo' } }, () => 1] },
    });
    await tasks.schedule('tenant/1', { type: 'unhandled', cron: YEARLY });
    await runDue();

    const first = await admin.schedules({ limit: 1 });
    expect(first.schedules).toMatchObject([
      { name: '@report', source: 'handler', active: true, timeZone: 'Asia/Tokyo', lastAt: null, lastStatus: null },
    ]);
    expect(first.schedules[0]!.nextAt.toISOString()).toMatch(/-12-31T18:00:00/);
    expect(await admin.schedules({ cursor: first.cursor! })).toMatchObject({
      schedules: [{ name: 'tenant/1', source: 'runtime', active: false }],
      cursor: null,
    });
  });

  it('runs a schedule now, without overlap, and keeps its next occurrence', async () => {
    const { admin, tasks } = await startApp(database);
    await tasks.schedule('digest', { type: 'digest', cron: YEARLY, payload: { a: 1 } });
    const before = await admin.schedules();
    const { id } = await admin.runSchedule('digest');
    expect(await admin.get(id)).toMatchObject({ type: 'digest', payload: { a: 1 } });
    await expect(admin.runSchedule('digest')).rejects.toMatchObject({
      code: 'WRONG_STATE',
      message: expect.stringContaining(id),
    });
    expect((await admin.schedules()).schedules[0]!.nextAt).toEqual(before.schedules[0]!.nextAt);
  });

  it('trims a name as schedule() does, and rejects an unknown one', async () => {
    const { admin, tasks } = await startApp(database);
    await tasks.schedule('digest ', { type: 'digest', cron: YEARLY });
    await admin.pauseSchedule('digest ');
    expect((await admin.schedules()).schedules).toMatchObject([{ name: 'digest', paused: true }]);
    const { id } = await admin.runSchedule('digest ');
    await expect(admin.runSchedule('digest')).rejects.toThrow(`its task ${id}`);
    for (const method of ['runSchedule', 'pauseSchedule', 'resumeSchedule'] as const) {
      await expect(admin[method]('nope')).rejects.toMatchObject({ code: 'SCHEDULE_NOT_FOUND' });
    }
  });

  it('creates no task while paused', async () => {
    const app = await startApp(database, { handlers: { digest: () => 1 } });
    await app.tasks.schedule('digest', { type: 'digest', cron: YEARLY });
    const { paused, nextAt } = await app.admin.pauseSchedule('digest');
    const until = new Date(+nextAt + 1_000);
    await app.execution.runDue({ until });
    expect([paused, await listAll(app)]).toEqual([true, []]);

    await app.admin.resumeSchedule('digest');
    await app.execution.runDue({ until });
    expect((await app.admin.schedules()).schedules).toMatchObject([{ lastAt: nextAt, lastStatus: 'COMPLETED' }]);
  });

  it("keeps the occurrence as runAt when a schedule's task is retried", async () => {
    const started = Promise.withResolvers<{ id: string; runAt: Date }>();
    const app = await startApp(database, {
      worker: true,
      handlers: { tick: (_, task) => throwError(started.resolve(task)) },
    });
    await app.tasks.schedule('tick', { type: 'tick', cron: '* * * * * *' });
    const { id, runAt } = await started.promise;
    await app.tasks.unschedule('tick');
    await app.tasks.waitFor(id);
    await app.admin.pause('tick');
    await app.admin.retry(id);
    expect((await app.admin.get(id)).runAt).toEqual(runAt);
  });
});
