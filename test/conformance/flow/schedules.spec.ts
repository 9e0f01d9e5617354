import { QueueRuntime } from '../../../src/core/queue-runtime.ts';
import { describe, expect, it } from '@jest/globals';
import { DateTime } from 'luxon';
import { z } from 'zod';
import { triggerDueSchedules } from '../../../src/execution/maintenance/trigger-schedules.ts';
import { describePostgres, describeStores, type QueueApp } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker, bootThreeWorkers, type AdminApp } from '../../support/admin-app.ts';
import { DAY, getDateIn, HOUR } from '../../support/time.ts';
import { ConcurrencyTracker } from './concurrency-tracker.ts';
import { range } from '../../support/tasks.ts';
import { getStore } from '../../support/faults.ts';
import { waitUntil } from '../../support/expectations.ts';

const YEARLY = '0 0 1 1 *';
const getNewYear = (yearOffset: number) => new Date(Date.UTC(new Date().getUTCFullYear() + yearOffset, 0, 1));

/** Overwrites the schedule's next occurrence, which may be in the past. */
async function setNextOccurrence(app: QueueApp, name: string, nextAt: Date) {
  const { schedules, admin } = getStore(app);
  const [record] = await admin.listSchedules({ name, limit: 1 });
  await schedules.remove(name);
  await schedules.save(record!, nextAt);
}

const listSchedules = async ({ admin }: AdminApp) => (await admin.schedules()).schedules;

/** Returns a Sunday of `month` next year, counted from 1. Daylight saving time starts or ends on such days. */
function getSunday(month: number, ordinal: number) {
  const first = DateTime.utc(new Date().getUTCFullYear() + 1, month, 1);
  return first.plus({ days: 7 - first.weekday + 7 * (ordinal - 1) });
}

describeStores('schedules', (store) => {
  const writeRunAt = (_: unknown, task: any) => store.write(task, task.runAt.toISOString());

  it('trigger once for each occurrence across instances, and never overlap', async () => {
    const [tracker, occurrences] = [new ConcurrencyTracker(), [] as number[]];
    const recordRun = (payload: string, task: any) =>
      tracker.track(payload, async () => {
        if (payload === 'declared') occurrences.push(task.runAt.getTime());
        await store.write(task, `${payload} ${task.runAt.getTime()}`);
      });
    const apps = await bootThreeWorkers(store, {
      recordRun: [{ schedule: { cron: '* * * * * *', payload: 'declared' } }, recordRun],
    });
    await Promise.all(
      apps.map(({ tasks }) => tasks.schedule('made', { type: 'recordRun', cron: '* * * * * *', payload: 'made' })),
    );
    await waitUntil(() => occurrences.length >= 3 && tracker.peaks.made);

    const ledger = await store.readLedger();
    expect(new Set(ledger).size).toBe(ledger.length);
    expect(occurrences.filter((occurrence) => occurrence % 1_000 !== 0)).toEqual([]);
    expect(tracker.peaks).toEqual({ declared: 1, made: 1 });
  });

  it('create no task while the last one is unfinished, and then one for the latest occurrence', async () => {
    const started = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    const report = (_: unknown, task: any) => (started.resolve(), release.promise.then(() => writeRunAt(_, task)));
    const app = await bootWithAdmin(store, { report: [{ schedule: { cron: YEARLY } }, report] });
    const running = await app.admin.runSchedule('@report');
    await started.promise;
    await setNextOccurrence(app, '@report', getNewYear(-2));
    const other = await bootWithoutWorker(store, { report: [{ schedule: { cron: YEARLY } }, report] });
    await other.execution.runDue();
    expect((await app.admin.list()).tasks.map(({ id }) => id)).toEqual([running.id]);

    release.resolve();
    await waitUntil(async () => (await store.readLedger()).length === 2);
    expect((await store.readLedger())[1]).toBe(getNewYear(0).toISOString());
  });

  it('catch up once when three workers start after three missed occurrences', async () => {
    const apps = await bootThreeWorkers(store, { report: writeRunAt }, { worker: false });
    await apps[0].tasks.schedule('yearly', { type: 'report', cron: YEARLY });
    await setNextOccurrence(apps[0], 'yearly', getNewYear(-2));
    await Promise.all(apps.map(({ execution }) => execution.runDue()));
    await apps[0].execution.runDue();

    expect(await store.readLedger()).toEqual([getNewYear(0).toISOString()]);
    expect(await listSchedules(apps[0])).toMatchObject([
      { lastAt: getNewYear(0), nextAt: getNewYear(1), lastStatus: 'COMPLETED' },
    ]);
  });

  it("drop missed occurrences with missed: 'skip', and run the next", async () => {
    const app = await bootWithoutWorker(store, { report: writeRunAt });
    const missed = DateTime.utc().minus({ hours: 12 }).startOf('hour');
    await app.tasks.schedule('daily', { type: 'report', cron: `0 ${missed.hour} * * *`, missed: 'skip' });
    await setNextOccurrence(app, 'daily', missed.minus({ days: 2 }).toJSDate());
    await app.execution.runDue({ until: getDateIn(DAY) });

    expect(await store.readLedger()).toEqual([missed.plus({ days: 1 }).toISO()]);
  });

  it('pass the occurrence as runAt on every attempt, and continue after an ERROR', async () => {
    const seen: unknown[] = [];
    const report = (payload: unknown, { runAt, attempt, group }: any) => {
      seen.push([runAt, attempt, group, payload]);
      throw new Error('refused');
    };
    const schedule = { cron: YEARLY, group: 'g', payload: { a: 1 } };
    const app = await bootWithoutWorker(store, {
      report: [{ schedule, retries: 1, backoff: '1h', ordered: true }, report],
    });
    await app.execution.runDue({ until: new Date(getNewYear(2).getTime() + DAY) });

    expect(seen).toEqual([1, 2].flatMap((year) => [1, 2].map((attempt) => [getNewYear(year), attempt, 'g', { a: 1 }])));
  });

  describe('at a daylight saving transition', () => {
    it.each([
      ['America/New_York', '30 2', getSunday(3, 2), ['02:30-05:00', '03:30-04:00', '02:30-04:00']],
      ['America/New_York', '30 1', getSunday(11, 1), ['01:30-04:00', '01:30-04:00', '01:30-05:00']],
      ['Australia/Sydney', '30 2', getSunday(10, 1), ['02:30+10:00', '03:30+11:00', '02:30+11:00']],
      ['Australia/Sydney', '30 2', getSunday(4, 1), ['02:30+11:00', '02:30+11:00', '02:30+10:00']],
    ])('run once each day in %s at "%s" around %s', async (timeZone, time, day, expected) => {
      const app = await bootWithoutWorker(store, { report: writeRunAt });
      await app.tasks.schedule('daily', { type: 'report', cron: `${time} * * *`, timeZone });
      const first = DateTime.fromISO(`${day.minus({ days: 1 }).toISODate()}T${expected[0]}`);
      await setNextOccurrence(app, 'daily', first.toJSDate());
      await app.execution.runDue({ until: first.plus({ hours: 60 }).toJSDate() });

      const local = (await store.readLedger()).map((occurrence) => DateTime.fromISO(occurrence, { zone: timeZone }));
      expect(local.map((occurrence) => occurrence.toFormat('HH:mmZZ'))).toEqual(expected);
    });

    it.each(['01:10', '01:45'])('run once when a catch-up comes at the second %s', async (time) => {
      const app = await bootWithoutWorker(store, { report: writeRunAt });
      const date = getSunday(11, 1).toISODate();
      const occurrence = new Date(`${date}T01:30-04:00`);
      await app.tasks.schedule('daily', { type: 'report', cron: '30 1 * * *', timeZone: 'America/New_York' });
      await setNextOccurrence(app, 'daily', new Date(occurrence.getTime() - 3 * DAY));
      const { clock } = app.nest.get(QueueRuntime);
      {
        using _simulation = clock.simulate(['report']);
        clock.advance(Date.parse(`${date}T${time}-05:00`) - Date.now());
        await triggerDueSchedules(getStore(app).schedules, []);
      }
      await app.execution.runDue({ until: new Date(occurrence.getTime() + 12 * HOUR) });

      expect(await store.readLedger()).toEqual([occurrence.toISOString()]);
      expect(await listSchedules(app)).toMatchObject([{ nextAt: new Date(occurrence.getTime() + 25 * HOUR) }]);
    });
  });

  describe('created at run time', () => {
    it('keep a missed occurrence when they are saved again, and reset it for another cron', async () => {
      const app = await bootWithoutWorker(store, { report: (payload, task) => store.write(task, payload) });
      for (const name of ['same', 'changed']) {
        await app.tasks.schedule(name, { type: 'report', cron: YEARLY, payload: 'old' });
        await setNextOccurrence(app, name, getNewYear(0));
      }
      await app.tasks.schedule(' same ', { type: 'report', cron: ' 0  0 1 1 *\r\n', payload: 'same' });
      await app.tasks.schedule('changed', { type: 'report', cron: '0 0 1 2 *', payload: 'changed' });
      await app.execution.runDue();

      expect(await store.readLedger()).toEqual(['same']);
    });

    it('exist exactly when their transaction commits, and stop when removed', async () => {
      const app = await bootWithoutWorker(store, { report: writeRunAt });
      const save = (name: string) =>
        app.transaction(async (transaction) => {
          await app.tasks.schedule(name, { type: 'report', cron: YEARLY, ...transaction });
          if (name === 'dropped') throw new Error('rolled back');
        });
      await save('kept');
      await expect(save('dropped')).rejects.toThrow('rolled back');

      expect(await app.tasks.unschedule('dropped')).toEqual({ removed: false });
      expect(await app.tasks.unschedule('kept')).toEqual({ removed: true });
      await app.execution.runDue({ until: getNewYear(2) });
      expect(await store.readLedger()).toEqual([]);
    });

    it('trigger nothing while paused, even when saved again, and catch up once when resumed', async () => {
      const app = await bootWithoutWorker(store, { report: writeRunAt });
      await app.tasks.schedule('yearly', { type: 'report', cron: YEARLY });
      await setNextOccurrence(app, 'yearly', getNewYear(-2));
      await app.admin.pauseSchedule('yearly');
      await app.tasks.schedule('yearly', { type: 'report', cron: YEARLY });
      await app.execution.runDue();
      expect(await store.readLedger()).toEqual([]);

      await app.admin.resumeSchedule('yearly');
      await app.execution.runDue();
      expect(await store.readLedger()).toEqual([getNewYear(0).toISOString()]);
    });

    it('all trigger when hundreds share an occurrence, and leave one task each for a paused type', async () => {
      const runs: number[] = [];
      const apps = await bootThreeWorkers(store, { report: (n) => void runs.push(n) }, { worker: false });
      const [{ tasks, admin, execution }] = apps;
      await Promise.all(range(450).map((n) => tasks.schedule(`t${n}`, { type: 'report', cron: YEARLY, payload: n })));
      await admin.pause('report');
      await Promise.all(apps.map((app) => app.execution.runDue({ until: getNewYear(3) })));
      await admin.resume('report');
      await execution.runDue({ until: getNewYear(1) });

      expect(runs.sort((a, b) => a - b)).toEqual(range(450));
    });
  });

  describe('declared in code', () => {
    const bootVersion = (cron?: string) =>
      bootWithAdmin(store, { report: [{ schedule: cron && { cron } }, writeRunAt] });
    const listCrons = async (app: AdminApp) => (await listSchedules(app)).map(({ cron }) => cron);

    it.each([
      ['changed', YEARLY, '0 0 1 2 *'],
      ['removed', YEARLY, undefined],
    ])('are %s once in a rolling deploy, when the last old worker has stopped', async (_, before, after) => {
      const [oldA, newApp] = [await bootVersion(before), await bootVersion(after)];
      const oldB = await bootVersion(before);
      await oldA.close();
      await bootVersion(after);
      expect(await listCrons(newApp)).toEqual([before]);

      await oldB.close();
      await waitUntil(async () => (await listCrons(newApp))[0] === after);
      await bootVersion(before);
      expect(await listCrons(newApp)).toEqual([after ?? before]);
    });

    it('are added at once, and an old worker that restarts leaves them', async () => {
      await bootVersion();
      await bootVersion(YEARLY);

      expect(await listCrons(await bootVersion())).toEqual([YEARLY]);
    });

    it('keep a missed occurrence over a restart', async () => {
      const old = await bootVersion(YEARLY);
      await old.execution.stop();
      await setNextOccurrence(old, '@report', getNewYear(0));
      await (await bootVersion(YEARLY)).execution.runDue();

      expect(await store.readLedger()).toEqual([getNewYear(0).toISOString()]);
    });

    it.each([
      ['the schedule', { report: () => {} }],
      ['its handler', { other: () => {} }],
    ])('stop triggering when %s is removed from the code', async (_, handlers) => {
      const old = await bootVersion(YEARLY);
      await old.execution.stop();
      await setNextOccurrence(old, '@report', getNewYear(0));
      const app = await bootWithAdmin(store, handlers);
      await app.execution.runDue({ until: getNewYear(2) });

      expect((await app.admin.list()).tasks).toEqual([]);
    });

    it('fail the boot when the handler rejects their payload, even one that is already stored', async () => {
      const schedule = { cron: YEARLY, payload: 'text' };
      await (await bootWithAdmin(store, { report: [{ schedule }, writeRunAt] })).close();

      await expect(bootWithAdmin(store, { report: [{ schedule, payload: z.number() }, writeRunAt] })).rejects.toThrow(
        /schedule\.payload/,
      );
    });
  });
});

describePostgres('a schedule whose time zone this process does not know', (store) => {
  it('is reported, and stops no other', async () => {
    const app = await bootWithoutWorker(store, { report: (name, task) => store.write(task, name) });
    for (const name of ['bad', 'good']) await app.tasks.schedule(name, { type: 'report', cron: YEARLY, payload: name });
    await store.query(
      `UPDATE task_queue.schedule SET next_at = $1, time_zone = CASE name WHEN 'bad' THEN 'Mars/Olympus' ELSE time_zone END`,
      [getNewYear(0)],
    );
    const [{ error }] = await Promise.all([app.waitForEvent('outage'), app.execution.start()]);
    await waitUntil(async () => (await store.readLedger()).length > 0);

    expect(String(error)).toMatch(/"bad".*Mars\/Olympus/);
    expect(await store.readLedger()).toEqual(['good']);
  });
});
