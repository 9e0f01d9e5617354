import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { DataSource } from 'typeorm';
import { describePostgres, describeStores, type QueueApp, type TestStore } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker, bootThreeWorkers, useDisconnectableApp } from '../../support/admin-app.ts';
import { waitForTasks, getIds, range, getStatuses } from '../../support/tasks.ts';
import { getDateIn, HOUR, MINUTE } from '../../support/time.ts';
import { ConcurrencyTracker } from './concurrency-tracker.ts';
import { waitUntil, waitForever } from '../../support/expectations.ts';

const createWriter = (store: TestStore) => (entry: unknown, task: any) => store.write(task, String(entry));

describeStores('keys', (store) => {
  const bootDisconnectableApp = useDisconnectableApp(store);
  const writeEntry = createWriter(store);

  describe('uniqueKey', () => {
    it('is per type, keeps the first payload, and is free once the task has finished in any way', async () => {
      const { tasks, execution } = await bootWithoutWorker(store, {
        writeEntry,
        fails: () => Promise.reject(new Error('no')),
      });
      const first = await tasks.enqueue('writeEntry', 'first', { uniqueKey: 7 });
      expect(await tasks.enqueue('writeEntry', 'second', { uniqueKey: '7' })).toEqual({ id: first.id, created: false });
      expect(await tasks.enqueue('fails', null, { uniqueKey: 7 })).toMatchObject({ created: true });
      await execution.runDue();
      expect(await store.readLedger()).toEqual(['first']);

      expect(await tasks.enqueue('fails', null, { uniqueKey: 7 })).toMatchObject({ created: true });
      expect(await tasks.enqueue('writeEntry', 'third', { uniqueKey: 7 })).toMatchObject({ created: true });
      expect(await tasks.cancel({ type: 'writeEntry', uniqueKey: 7 })).toEqual({ cancelled: 1 });
      expect(await tasks.enqueue('writeEntry', 'fourth', { uniqueKey: 7 })).toMatchObject({ created: true });
    });

    it('is owned while the task runs and while it backs off', async () => {
      const started = Promise.withResolvers<void>();
      const release = Promise.withResolvers<void>();
      const app = await bootWithAdmin(store, {
        writeEntry: [
          { retries: 1, backoff: '1h' },
          () => (started.resolve(), release.promise.then(() => Promise.reject(new Error('no')))),
        ],
      });
      const { id } = await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' });
      await started.promise;
      expect(await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' })).toEqual({ id, created: false });
      release.resolve();
      await app.waitForEvent('retrying');
      expect(await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' })).toEqual({ id, created: false });
    });

    it('resolves each of 1,000 contended enqueues while workers claim the key', async () => {
      const tracker = new ConcurrencyTracker();
      const apps = await bootThreeWorkers(store, {
        writeEntry: (_, task) => tracker.track('k', () => writeEntry(task.id, task)),
      });
      const runCaller = async (n: number) => {
        const results: Array<{ id: string; created: boolean }> = [];
        for (const _ of range(40))
          results.push(await apps[n % 3]!.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' }));
        return results;
      };
      const results = (await Promise.all(range(25).map(runCaller))).flat();
      const created = results.filter((result) => result.created);
      await waitForTasks(apps[0], created);

      expect(results).toHaveLength(1_000);
      expect(getIds(created).sort()).toEqual([...new Set(getIds(results))].sort());
      expect((await store.readLedger()).sort()).toEqual(getIds(created).sort());
      expect(tracker.peaks).toEqual({ k: 1 });
    });

    it('gives a key to its first task in a list, and lists in opposite orders do not deadlock', async () => {
      const [a, b] = await Promise.all([bootWithoutWorker(store), bootWithoutWorker(store)]);
      const list = range(200).map((n) => ({ type: 'writeEntry', payload: n, uniqueKey: n % 100 }));
      const [forward, backward] = await Promise.all([
        a.tasks.enqueueMany(list),
        b.tasks.enqueueMany(list.toReversed()),
      ]);

      expect(getIds(forward)).toEqual(getIds(backward).reverse());
      expect(new Set(getIds(forward)).size).toBe(100);
      expect([...forward, ...backward].filter(({ created }) => created)).toHaveLength(100);
      expect([...forward.slice(100), ...backward.slice(100)].filter(({ created }) => created)).toEqual([]);
    });

    it('is free again when the transaction that took it rolls back', async () => {
      const app = await bootWithoutWorker(store);
      const rolledBack = app.transaction(async (transaction) => {
        await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k', ...transaction });
        throw new Error('rolled back');
      });
      await expect(rolledBack).rejects.toThrow('rolled back');

      expect(await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' })).toMatchObject({ created: true });
    });

    it('blocks no other enqueue while it is uncommitted', async () => {
      const app = await bootWithoutWorker(store);
      const { first, waiting } = await app.transaction(async (transaction) => {
        const first = await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k', ...transaction });
        const waiting = app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' });
        await Promise.all([
          app.tasks.enqueue('writeEntry'),
          app.tasks.enqueue('writeEntry', null, { uniqueKey: 'other' }),
        ]);
        return { first, waiting };
      });

      expect(await waiting).toEqual({ id: first.id, created: false });
    });

    it('keeps the owner from running until a transaction that deduplicated against it has committed', async () => {
      const app = await bootWithoutWorker(store, { writeEntry });
      const ownerTask = await app.tasks.enqueue('writeEntry', 'first', { uniqueKey: 'k' });
      await app.transaction(async (transaction) => {
        const duplicate = await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k', ...transaction });
        expect(duplicate).toEqual({ id: ownerTask.id, created: false });
        await app.execution.start();
        await waitForTasks(app, [await app.tasks.enqueue('writeEntry', 'free')]);
        expect(await getStatuses(app, [ownerTask])).toEqual(['PENDING']);
      });

      await waitForTasks(app, [ownerTask]);
    });

    it("stays with a dead worker's task, which runs once", async () => {
      const started = Promise.withResolvers<void>();
      const disconnectable = await bootDisconnectableApp({ writeEntry: () => (started.resolve(), waitForever()) });
      const { id } = await disconnectable.tasks.enqueue('writeEntry', 'first', { uniqueKey: 'k' });
      await started.promise;
      await disconnectable.whileDisconnected(async () => {
        const rescuer = await bootWithoutWorker(store, { writeEntry });
        expect(await rescuer.tasks.enqueue('writeEntry', 'second', { uniqueKey: 'k' })).toEqual({ id, created: false });
        await rescuer.execution.start();
        await waitForTasks(rescuer, [{ id }]);
      });

      expect(await store.readLedger()).toEqual(['first']);
    });

    it("rejects an admin's retry while another task has the key, and names that task", async () => {
      const { tasks, admin } = await bootWithoutWorker(store);
      const old = await tasks.enqueue('writeEntry', null, { uniqueKey: 'k' });
      await tasks.cancel(old.id);
      const owner = await tasks.enqueue('writeEntry', null, { uniqueKey: 'k' });

      await expect(admin.retry(old.id)).rejects.toThrow(new RegExp(`\\b${owner.id}\\b`));
    });
  });

  describe('uniqueFor', () => {
    it('retains the key after the task has finished, and even been pruned', async () => {
      const app = await bootWithAdmin(store, { writeEntry }, { options: { retention: 1 } });
      const { id } = await app.tasks.enqueue('writeEntry', 'first', { uniqueKey: 'k', uniqueFor: '1h' });
      await waitUntil(async () => !(await app.tasks.get(id)));

      expect(await app.tasks.enqueue('writeEntry', 'second', { uniqueKey: 'k' })).toEqual({ id, created: false });
      expect(await store.readLedger()).toEqual(['first']);
    });

    it('frees the key when it expires, and retains it again for the next task', async () => {
      const app = await bootWithAdmin(store, { writeEntry });
      await waitForTasks(app, [await app.tasks.enqueue('writeEntry', 1, { uniqueKey: 'k', uniqueFor: 50 })]);
      await sleep(60);
      const next = await app.tasks.enqueue('writeEntry', 2, { uniqueKey: 'k', uniqueFor: '1h' });
      await waitForTasks(app, [next]);

      expect(await app.tasks.enqueue('writeEntry', 3, { uniqueKey: 'k' })).toEqual({ id: next.id, created: false });
      expect(await store.readLedger()).toEqual(['1', '2']);
    });

    it('leaves no gap at the moment that the task finishes', async () => {
      const apps = await bootThreeWorkers(store, { writeEntry });
      const runCaller = async (app: QueueApp) => {
        for (const n of range(90))
          await app.tasks.enqueue('writeEntry', Math.floor(n / 6), { uniqueKey: Math.floor(n / 6), uniqueFor: '1h' });
      };
      await Promise.all(apps.map(runCaller));
      await waitUntil(async () => (await store.readLedger()).length >= 15);
      await apps[0].execution.runDue();

      expect((await store.readLedger()).map(Number).sort((a, b) => a - b)).toEqual(range(15));
    });
  });

  describe('debounce', () => {
    const debounceNow = { debounce: { key: 'k', wait: 0 } };

    it('runs once, with the last payload, when the wait has elapsed', async () => {
      const { tasks, execution } = await bootWithoutWorker(store, { writeEntry });
      const { id } = await tasks.enqueue('writeEntry', 'first', { debounce: { key: 'k', wait: '1m' } });
      expect(await tasks.enqueue('writeEntry', 'last', { debounce: { key: 'k', wait: '1h' } })).toEqual({
        id,
        created: false,
      });
      await execution.runDue({ until: getDateIn(30 * MINUTE) });
      expect(await store.readLedger()).toEqual([]);

      await execution.runDue({ until: getDateIn(2 * HOUR) });
      expect(await store.readLedger()).toEqual(['last']);
    });

    it('is postponed no further than maxWait from the first enqueue', async () => {
      const { tasks } = await bootWithoutWorker(store);
      const options = { debounce: { key: 'k', wait: '1h', maxWait: '1h' } };
      const { id } = await tasks.enqueue('writeEntry', 'first', options);
      const { runAt } = (await tasks.get(id))!;
      await sleep(20);
      await tasks.enqueue('writeEntry', 'last', options);

      expect(await tasks.get(id)).toMatchObject({ payload: 'last', runAt });
    });

    it('takes the last payload of a list, and none from a transaction that rolls back', async () => {
      const app = await bootWithoutWorker(store, { writeEntry });
      const list = await app.tasks.enqueueMany(
        range(3).map((payload) => ({ type: 'writeEntry', payload, ...debounceNow })),
      );
      const rolledBack = app.transaction(async (transaction) => {
        await app.tasks.enqueue('writeEntry', 'rolled back', { ...debounceNow, ...transaction });
        throw new Error('rolled back');
      });
      await expect(rolledBack).rejects.toThrow('rolled back');
      await app.execution.runDue();

      expect(list).toEqual([true, false, false].map((created) => ({ id: list[0]!.id, created })));
      expect(await store.readLedger()).toEqual(['2']);
    });

    it.each(['completes', 'fails', 'is cancelled'])('runs one successor after a running task that %s', async (end) => {
      const started = Promise.withResolvers<void>();
      const release = Promise.withResolvers<void>();
      const [app] = await bootThreeWorkers(store, {
        async writeEntry(entry, task) {
          if (entry !== 'first') return writeEntry(entry, task);
          await (started.resolve(), release.promise);
          if (end === 'fails') throw new Error('no');
        },
      });
      const first = await app.tasks.enqueue('writeEntry', 'first', debounceNow);
      await started.promise;
      const successor = await app.tasks.enqueue('writeEntry', 'second', debounceNow);
      expect(successor.created).toBe(true);
      expect(await app.tasks.enqueue('writeEntry', 'third', debounceNow)).toEqual({ id: successor.id, created: false });
      await waitForTasks(app, [await app.tasks.enqueue('writeEntry', 'free')]);
      if (end === 'is cancelled') await app.tasks.cancel(first.id);
      release.resolve();
      await waitForTasks(app, [successor]);

      expect(await store.readLedger()).toEqual(['free', 'third']);
    });

    it('never overlaps and never loses the last payload under contention', async () => {
      const tracker = new ConcurrencyTracker();
      const apps = await bootThreeWorkers(store, {
        writeEntry: (n, task) => tracker.track('k', () => writeEntry(n, task)),
      });
      const runCaller = async (n: number) => {
        const results: Array<{ id: string; created: boolean }> = [];
        for (const _ of range(25)) results.push(await apps[n % 3]!.tasks.enqueue('writeEntry', n, debounceNow));
        return results;
      };
      const results = (await Promise.all(range(6).map(runCaller))).flat();
      results.push(await apps[0].tasks.enqueue('writeEntry', 'last', debounceNow));
      const created = results.filter((result) => result.created);
      await waitForTasks(apps[0], created);

      const ledger = await store.readLedger();
      expect(ledger).toHaveLength(created.length);
      expect(ledger.at(-1)).toBe('last');
      expect(tracker.peaks).toEqual({ k: 1 });
    });

    it("recovers a dead worker's task and then runs its successor", async () => {
      const started = Promise.withResolvers<void>();
      const disconnectable = await bootDisconnectableApp({ writeEntry: () => (started.resolve(), waitForever()) });
      await disconnectable.tasks.enqueue('writeEntry', 'first', debounceNow);
      await started.promise;
      const successor = await disconnectable.tasks.enqueue('writeEntry', 'second', debounceNow);
      await disconnectable.whileDisconnected(async () => {
        await waitForTasks(await bootWithAdmin(store, { writeEntry }), [successor]);
      });

      expect(await store.readLedger()).toEqual(['first', 'second']);
    });
  });

  it.each([
    [{ uniqueFor: '1h' }, /uniqueFor needs a uniqueKey/],
    [{ debounce: { key: 'k', wait: 1 }, delay: 1 }, /delay cannot be given together with debounce/],
    [{ debounce: { key: 'k', wait: 1 }, uniqueKey: 'k' }, /uniqueKey cannot be given together with debounce/],
    [{ debounce: { key: 'k', wait: '1m', maxWait: '1s' } }, /maxWait is shorter/],
  ])('rejects %j', async (options, reason) => {
    await expect((await bootWithoutWorker(store)).tasks.enqueue('writeEntry', null, options)).rejects.toThrow(reason);
  });
});

describePostgres("keys in a caller's transaction", (store) => {
  const writeEntry = createWriter(store);

  describe.each(['READ COMMITTED', 'REPEATABLE READ', 'SERIALIZABLE'] as const)('at %s', (isolation) => {
    /** Enqueues in a transaction whose snapshot is older than `concurrentWork`, and checks that it then commits. */
    async function enqueueAfter(app: QueueApp, concurrentWork: () => Promise<unknown>, options: object) {
      const result = await app.nest.get(DataSource).transaction(isolation, async (manager) => {
        await manager.query('SELECT 1');
        await concurrentWork();
        const enqueued = await app.tasks.enqueue('writeEntry', 'mine', { ...options, manager });
        await manager.query(`INSERT INTO ledger (entry) VALUES ('app')`);
        return enqueued;
      });
      expect(await store.readLedger()).toContain('app');
      return result;
    }

    it('finds an owner that is newer than the snapshot', async () => {
      const app = await bootWithoutWorker(store);
      let id;
      const enqueueOwner = async () => ({ id } = await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k' }));

      expect(await enqueueAfter(app, enqueueOwner, { uniqueKey: 'k' })).toEqual({ id, created: false });
    });

    it('takes a key whose owner has finished since', async () => {
      const app = await bootWithoutWorker(store, { writeEntry });
      await app.tasks.enqueue('writeEntry', 'theirs', { uniqueKey: 'k' });

      expect(await enqueueAfter(app, () => app.execution.runDue(), { uniqueKey: 'k' })).toMatchObject({
        created: true,
      });
    });

    it('respects uniqueFor of an owner that has finished since', async () => {
      const app = await bootWithoutWorker(store, { writeEntry });
      const { id } = await app.tasks.enqueue('writeEntry', 'theirs', { uniqueKey: 'k', uniqueFor: '1h' });

      expect(await enqueueAfter(app, () => app.execution.runDue(), { uniqueKey: 'k' })).toEqual({ id, created: false });
      await app.execution.runDue();
      expect(await store.readLedger()).toEqual(['theirs', 'app']);
    });

    it('debounces a task that has not changed since', async () => {
      const app = await bootWithoutWorker(store);
      const options = { debounce: { key: 'k', wait: '1h' } };
      const { id } = await app.tasks.enqueue('writeEntry', 'theirs', options);

      expect(await enqueueAfter(app, async () => {}, options)).toEqual({ id, created: false });
      expect(await app.tasks.get(id)).toMatchObject({ payload: 'mine' });
    });

    it('debounces a task that has changed since, or fails as any write to a changed row does', async () => {
      const app = await bootWithoutWorker(store);
      const options = { debounce: { key: 'k', wait: '1h' } };
      const outcome = await enqueueAfter(app, () => app.tasks.enqueue('writeEntry', 'theirs', options), options).catch(
        (error: unknown) => error,
      );

      expect(outcome).toMatchObject(isolation === 'READ COMMITTED' ? { created: false } : { code: '40001' });
    });
  });
});
