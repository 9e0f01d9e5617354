import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { describeStores } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker, bootThreeWorkers, useDisconnectableApp } from '../../support/admin-app.ts';
import { waitForTasks, range, getStatuses } from '../../support/tasks.ts';
import { blockEventLoop, getDateIn, HOUR, MINUTE } from '../../support/time.ts';
import { NO_TICK } from '../../support/faults.ts';
import { ConcurrencyTracker } from './concurrency-tracker.ts';
import { waitUntil, waitForever } from '../../support/expectations.ts';

const createHookTasks = (count: number, group?: string) =>
  range(count).map((n) => ({ type: 'hook', payload: n, group }));

/** Returns the highest number of `times` in any window of `windowMs`. */
const getMaxCountInWindow = (times: number[], windowMs: number) =>
  Math.max(...times.map((from) => times.filter((time) => time >= from && time < from + windowMs).length));

describeStores('limits', (store) => {
  const bootDisconnectableApp = useDisconnectableApp(store);

  describe('concurrency', () => {
    it('holds in each process, and leaves the other slots to other types', async () => {
      const tracker = new ConcurrencyTracker();
      const release = Promise.withResolvers<void>();
      const bootInstance = (name: string) =>
        bootWithAdmin(store, {
          hook: [{ concurrency: 2 }, () => tracker.track(name, () => release.promise)],
          other: () => 'ran',
        });
      const [app] = await Promise.all([bootInstance('a'), bootInstance('b')]);
      const enqueued = await app.tasks.enqueueMany(createHookTasks(20));
      await waitUntil(() => tracker.activeCounts.a === 2 && tracker.activeCounts.b === 2);

      expect(await waitForTasks(app, [await app.tasks.enqueue('other')])).toMatchObject([{ result: 'ran' }]);
      release.resolve();
      await waitForTasks(app, enqueued);
      expect(tracker.peaks).toEqual({ a: 2, b: 2 });
    });
  });

  describe('globalConcurrency', () => {
    it('is reached and never exceeded across instances, with retries', async () => {
      const tracker = new ConcurrencyTracker();
      const full = Promise.withResolvers<void>();
      const hook = (n: number, task: any) =>
        tracker.track('all', async () => {
          if (tracker.activeCounts.all === 4) full.resolve();
          await full.promise;
          await store.write(task, String(n));
          if (n % 5 === 0 && task.attempt === 1) throw new Error('once');
        });
      const [app] = await bootThreeWorkers(store, { hook: [{ globalConcurrency: 4, retries: 1, backoff: 1 }, hook] });
      await waitForTasks(app, await app.tasks.enqueueMany(createHookTasks(100)));

      expect(tracker.peaks).toEqual({ all: 4 });
      expect((await store.readLedger()).map(Number).sort((a, b) => a - b)).toEqual(range(100));
    });

    it('holds for each group, and tasks without one share a group', async () => {
      const tracker = new ConcurrencyTracker();
      const release = Promise.withResolvers<void>();
      const hook = (_: unknown, task: any) =>
        tracker.track(String(task.group), () => release.promise.then(() => sleep(2)));
      const [app] = await bootThreeWorkers(store, { hook: [{ globalConcurrency: { max: 2, scope: 'group' } }, hook] });
      const enqueued = await app.tasks.enqueueMany([
        ...createHookTasks(25, 'a'),
        ...createHookTasks(25, '한 $b.c'),
        ...createHookTasks(25),
      ]);
      await waitUntil(() => Object.values(tracker.activeCounts).filter((count) => count >= 2).length === 3);
      release.resolve();
      await waitForTasks(app, enqueued);

      expect(tracker.peaks).toEqual({ a: 2, '한 $b.c': 2, null: 2 });
    });

    it("serves groups round robin, so one group's backlog does not delay another", async () => {
      const order: string[] = [];
      const { tasks, execution } = await bootWithoutWorker(
        store,
        { hook: [{ globalConcurrency: { max: 5, scope: 'group' } }, (_, task) => void order.push(task.group)] },
        { concurrency: 1 },
      );
      await tasks.enqueueMany([
        ...createHookTasks(60, 'big'),
        ...createHookTasks(2, 'small'),
        ...createHookTasks(2, 'tiny'),
      ]);
      await execution.runDue();

      expect(order).toHaveLength(64);
      expect(Math.max(order.lastIndexOf('small'), order.lastIndexOf('tiny'))).toBeLessThan(12);
    });

    it('claims higher priorities first, also across types with and without limits', async () => {
      const order: number[] = [];
      const writeEntry = async (priority: number) => {
        order.push(priority);
        await sleep(40);
      };
      const { tasks, execution } = await bootWithoutWorker(
        store,
        {
          hook: [{ globalConcurrency: 9 }, writeEntry],
          rateLimited: [{ rateLimit: { max: 99, per: '1h' } }, writeEntry],
          plain: writeEntry,
        },
        { concurrency: 1 },
      );
      const types = ['hook', 'plain', 'rateLimited'];
      await tasks.enqueueMany(range(9).map((n) => ({ type: types[n % 3]!, payload: n, priority: n })));
      await execution.runDue();

      expect(order).toEqual(range(9).reverse());
    });

    it.each(['type', 'group'])("recovers a dead worker's permit for a %s", async (scope) => {
      const options = { globalConcurrency: { max: 1, scope } };
      const started = Promise.withResolvers<void>();
      const disconnectable = await bootDisconnectableApp({ hook: [options, () => (started.resolve(), waitForever())] });
      const enqueued = await disconnectable.tasks.enqueueMany(createHookTasks(3, 'a'));
      await started.promise;
      await disconnectable.whileDisconnected(async () => {
        const rescuer = await bootWithAdmin(store, { hook: [options, (n, task) => store.write(task, String(n))] });
        await waitForTasks(rescuer, enqueued);
      });

      expect(await store.readLedger()).toEqual(['0', '1', '2']);
    });

    it('recovers the permit of a task that is cancelled, times out or snoozes', async () => {
      const started = Promise.withResolvers<void>();
      const app = await bootWithAdmin(store, {
        hook: [
          { globalConcurrency: 1, timeout: '2s' },
          (n, task) => {
            started.resolve();
            if (n === 2) throw task.snooze('1h');
            return n === 3 ? 'ran' : waitForever();
          },
        ],
      });
      const enqueued = await app.tasks.enqueueMany(createHookTasks(4));
      await started.promise;
      await app.tasks.cancel(enqueued[0]!.id);
      await waitForTasks(app, enqueued.slice(3));

      expect(await getStatuses(app, enqueued)).toEqual(['CANCELLED', 'ERROR', 'PENDING', 'COMPLETED']);
    });

    it.each(['type', 'group'])('skips tasks that an open transaction has locked, by %s', async (scope) => {
      const app = await bootWithoutWorker(store, { hook: [{ globalConcurrency: { max: 1, scope } }, () => {}] });
      const keyed = range(3).map((n) => ({ type: 'hook', uniqueKey: n, group: 'a' }));
      const lockedTasks = await app.tasks.enqueueMany(keyed);
      const free = await app.tasks.enqueueMany(createHookTasks(2, 'a'));
      await app.transaction(async (transaction) => {
        await app.tasks.enqueueMany(keyed, transaction);
        await app.execution.start();
        await waitForTasks(app, free);
        expect(await getStatuses(app, lockedTasks)).toEqual(['PENDING', 'PENDING', 'PENDING']);
      });

      await waitForTasks(app, lockedTasks);
    });

    it('claims nothing while the type is paused', async () => {
      const app = await bootWithoutWorker(store, {
        hook: [{ globalConcurrency: { max: 1, scope: 'group' } }, () => {}],
      });
      const enqueued = await app.tasks.enqueueMany(createHookTasks(2, 'a'));
      await app.admin.pause('hook');
      await app.execution.runDue();
      expect(await getStatuses(app, enqueued)).toEqual(['PENDING', 'PENDING']);

      await app.admin.resume('hook');
      await app.execution.runDue();
      expect(await getStatuses(app, enqueued)).toEqual(['COMPLETED', 'COMPLETED']);
    });
  });

  describe('rateLimit', () => {
    it.each(['type', 'group'])('holds in every window across instances, by %s, without the tick', async (scope) => {
      const starts: Record<string, number[]> = {};
      const hook = (_: unknown, task: any) =>
        void (starts[scope === 'type' ? 'all' : task.group] ??= []).push(performance.now());
      const rateLimit = { max: 5, per: 200, scope };
      const [app] = await bootThreeWorkers(store, { hook: [{ rateLimit }, hook] }, { cron: NO_TICK });
      await waitForTasks(app, await app.tasks.enqueueMany([...createHookTasks(18, 'a'), ...createHookTasks(18, 'b')]));

      expect(Object.values(starts).flat()).toHaveLength(36);
      for (const times of Object.values(starts)) expect(getMaxCountInWindow(times, 200)).toBeLessThanOrEqual(5);
    });

    it('grants the whole limit exactly once to instances that race for it', async () => {
      let starts = 0;
      const handlers = { hook: [{ rateLimit: { max: 7, per: '1h' } }, () => void starts++] } as any;
      const apps = await bootThreeWorkers(store, handlers, { worker: false });
      await apps[0].tasks.enqueueMany(createHookTasks(30));
      await Promise.all(apps.map(({ execution }) => execution.runDue()));
      expect(starts).toBe(7);

      await apps[1].execution.runDue({ until: getDateIn(59 * MINUTE) });
      expect(starts).toBe(7);
      await apps[2].execution.runDue({ until: getDateIn(1.5 * HOUR) });
      expect(starts).toBe(14);
    });

    it('loses none of the limit to a blocked event loop', async () => {
      const hook = () => blockEventLoop(150);
      const app = await bootWithoutWorker(store, { hook: [{ rateLimit: { max: 3, per: '1h' } }, hook] });
      const enqueued = await app.tasks.enqueueMany(createHookTasks(4));
      await app.execution.runDue();

      expect(await getStatuses(app, enqueued)).toEqual(['COMPLETED', 'COMPLETED', 'COMPLETED', 'PENDING']);
    });

    it('counts a retry as a start', async () => {
      const attempts: number[] = [];
      const { tasks, execution } = await bootWithoutWorker(store, {
        hook: [
          { rateLimit: { max: 2, per: '1h' }, retries: 5, backoff: 1 },
          (_, task) => {
            attempts.push(task.attempt);
            throw new Error('refused');
          },
        ],
      });
      await tasks.enqueue('hook');
      await execution.runDue({ until: getDateIn(30 * MINUTE) });

      expect(attempts).toEqual([1, 2]);
    });

    it('combines a rate for each group with a concurrency for the type', async () => {
      const [tracker, groups] = [new ConcurrencyTracker(), [] as string[]];
      const options = { rateLimit: { max: 3, per: '1h', scope: 'group' }, globalConcurrency: 2 };
      const hook = (_: unknown, task: any) => (groups.push(task.group), tracker.track('all', () => sleep(3)));
      const apps = await bootThreeWorkers(store, { hook: [options, hook] }, { worker: false });
      await apps[0].tasks.enqueueMany([
        ...createHookTasks(9, 'a'),
        ...createHookTasks(9, 'b'),
        ...createHookTasks(1, 'c'),
      ]);
      await Promise.all(apps.map(({ execution }) => execution.runDue()));
      await apps[0].execution.runDue();

      expect(groups.sort().join('')).toBe('aaabbbc');
      expect(tracker.peaks.all).toBeLessThanOrEqual(2);
    });

    it('finds an available group among thousands that have reached the limit', async () => {
      let starts = 0;
      const app = await bootWithoutWorker(
        store,
        { hook: [{ rateLimit: { max: 1, per: '1h', scope: 'group' } }, () => void starts++] },
        { concurrency: 500 },
      );
      await app.tasks.enqueueMany(range(2_000).flatMap((n) => createHookTasks(2, `tenant-${n}`)));
      await app.execution.runDue();
      expect(starts).toBe(2_000);

      const free = await app.tasks.enqueueMany(
        ['a', 'tenant-1500x', 'z'].flatMap((group) => createHookTasks(1, group)),
      );
      await app.execution.runDue();
      expect(await getStatuses(app, free)).toEqual(['COMPLETED', 'COMPLETED', 'COMPLETED']);
      expect(starts).toBe(2_003);
    }, 600_000);
  });

  it.each([
    [{ ordered: true, globalConcurrency: { max: 2, scope: 'group' } }, /ordered runs one task of a group at a time/],
    [{ batch: { size: 5 }, schedule: { cron: '@daily' } }, /nothing to batch/],
    [{ batch: { size: 5 }, globalConcurrency: 1 }, /globalConcurrency counts tasks.*batch of 5/],
    [{ batch: { size: 5 }, rateLimit: { max: 4, per: '1s' } }, /rateLimit counts tasks.*batch of 5/],
    [{ globalConcurrency: 0 }, /globalConcurrency/],
    [{ globalConcurrency: { max: 1, scope: 'tenant' } }, /globalConcurrency\.scope/],
    [{ rateLimit: { max: 1 } }, /rateLimit\.per/],
    [{ rateLimit: { max: 1, per: 0 } }, /rateLimit\.per/],
    [{ batch: { size: 0 } }, /batch\.size/],
    [{ schedule: { cron: '0 0 30 2 *' } }, /schedule\.cron/],
    [{ schedule: { cron: '@daily', timeZone: 'Mars/Olympus' } }, /schedule\.timeZone/],
  ])('fails the boot for %j', async (options, reason) => {
    await expect(bootWithAdmin(store, { hook: [options, () => {}] })).rejects.toMatchObject({
      code: 'INVALID_CONFIGURATION',
      message: expect.stringMatching(reason),
    });
  });
});
