import { expect, it, jest } from '@jest/globals';
import { waitForever } from '../../support/expectations.ts';
import { describeStores } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker, bootThreeWorkers, useDisconnectableApp } from '../../support/admin-app.ts';
import { waitForTasks, range, getStatuses } from '../../support/tasks.ts';
import { getDateIn, HOUR } from '../../support/time.ts';
import { ConcurrencyTracker } from './concurrency-tracker.ts';
import { getStore } from '../../support/faults.ts';

const createSteps = (group: string | undefined, ...payloads: unknown[]) =>
  payloads.map((payload) => ({ type: 'step', payload, group }));

describeStores('ordered groups', (store) => {
  const bootDisconnectableApp = useDisconnectableApp(store);
  const writeEntry = async (entry: string, task: any) => {
    if (entry === 'fails' || (entry === 'flaky' && task.attempt === 1)) throw new Error('refused');
    await store.write(task, entry);
  };

  it('run one at a time in enqueue order across instances, whatever their priorities and retries', async () => {
    const [tracker, seen] = [new ConcurrencyTracker(), {} as Record<string, number[]>];
    const step = (n: number, task: any) =>
      tracker.track(String(task.group), async () => {
        await store.write(task, `${task.group} ${n}`);
        if (n % 7 === 3 && task.attempt === 1) throw new Error('once');
        (seen[task.group] ??= []).push(n);
      });
    const apps = await bootThreeWorkers(store, { step: [{ ordered: true, retries: 1, backoff: 5 }, step] });
    const groups = ['a', 'b', 'c', 'd', undefined];
    const enqueued: Array<{ id: string }> = [];
    for (const n of range(20)) {
      const list = groups.map((group) => ({ type: 'step', payload: n, group, priority: n % 3 }));
      enqueued.push(...(await apps[n % 3]!.tasks.enqueueMany(list)));
    }
    await waitForTasks(apps[0], enqueued);

    expect(seen).toEqual({ a: range(20), b: range(20), c: range(20), d: range(20), null: range(20) });
    expect(tracker.peaks).toEqual({ a: 1, b: 1, c: 1, d: 1, null: 1 });
    expect(await store.readLedger()).toHaveLength(100);
  });

  it('are blocked by a backoff, which blocks no other group or type', async () => {
    const { tasks, execution } = await bootWithoutWorker(store, {
      step: [{ ordered: true, retries: 1, backoff: '1h' }, writeEntry],
      other: [{ ordered: true }, writeEntry],
    });
    await tasks.enqueueMany([...createSteps('a', 'flaky', 'next'), ...createSteps('b', 'b')]);
    await tasks.enqueue('other', 'other', { group: 'a' });
    await execution.runDue();
    expect((await store.readLedger()).sort()).toEqual(['b', 'other']);

    await execution.runDue({ until: getDateIn(2 * HOUR) });
    expect((await store.readLedger()).slice(2)).toEqual(['flaky', 'next']);
  });

  it('are released by ERROR and by CANCELLED', async () => {
    const app = await bootWithoutWorker(store, { step: [{ ordered: true }, writeEntry] });
    const delayed = await app.tasks.enqueue('step', 'late', { group: 'a', delay: '1h' });
    const rest = await app.tasks.enqueueMany(createSteps('a', 'fails', 'last'));
    await app.execution.runDue();
    expect(await getStatuses(app, rest)).toEqual(['PENDING', 'PENDING']);

    await app.tasks.cancel(delayed.id);
    await app.execution.runDue();
    expect(await getStatuses(app, rest)).toEqual(['ERROR', 'COMPLETED']);
  });

  it('are blocked by a first task that waits for a dependency', async () => {
    const { tasks, execution } = await bootWithoutWorker(store, { step: [{ ordered: true }, writeEntry], writeEntry });
    const parent = await tasks.enqueue('writeEntry', 'parent', { delay: '1h' });
    await tasks.enqueue('step', 'child', { after: parent.id });
    await tasks.enqueue('step', 'next');
    await execution.runDue({ until: getDateIn(2 * HOUR) });

    expect(await store.readLedger()).toEqual(['parent', 'child', 'next']);
  });

  it('never run two at once when the lower id commits late', async () => {
    const tracker = new ConcurrencyTracker();
    const started = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    const step = (entry: string, task: any) =>
      tracker.track(task.group, async () => {
        if (entry === 'higher') await (started.resolve(), release.promise);
        await writeEntry(entry, task);
      });
    const [app] = await bootThreeWorkers(store, { step: [{ ordered: true }, step] });
    const enqueued = await app.transaction(async (transaction) => {
      const lower = await app.tasks.enqueue('step', 'lower', { group: 'a', ...transaction });
      const higher = await app.tasks.enqueue('step', 'higher', { group: 'a' });
      await started.promise;
      return [lower, higher];
    });
    // Once this task has run, a worker has queried the candidates of both groups.
    await waitForTasks(app, await app.tasks.enqueueMany(createSteps('b', 'b')));
    release.resolve();
    await waitForTasks(app, enqueued);

    expect(tracker.peaks).toEqual({ a: 1, b: 1 });
    expect(await store.readLedger()).toEqual(['b', 'higher', 'lower']);
  });

  it('keep their order when a worker dies', async () => {
    const started = Promise.withResolvers<void>();
    const disconnectable = await bootDisconnectableApp({
      step: [{ ordered: true }, () => (started.resolve(), waitForever())],
    });
    const enqueued = await disconnectable.tasks.enqueueMany(createSteps('a', '1', '2', '3'));
    await started.promise;
    await disconnectable.whileDisconnected(async () => {
      await waitForTasks(await bootWithAdmin(store, { step: [{ ordered: true }, writeEntry] }), enqueued);
    });

    expect(await store.readLedger()).toEqual(['1', '2', '3']);
  });

  it('return a task that an admin retries to its original position', async () => {
    const app = await bootWithoutWorker(store, { step: [{ ordered: true }, writeEntry] });
    const [first] = await app.tasks.enqueueMany(createSteps('a', '1', '2'));
    await app.tasks.cancel(first!.id);
    await app.admin.retry(first!.id);
    await app.execution.runDue();

    expect(await store.readLedger()).toEqual(['1', '2']);
  });

  it('report no group for tasks that were given none', async () => {
    const app = await bootWithAdmin(store, { step: [{ ordered: true }, (_, task) => ({ group: task.group })] });
    const [task] = await waitForTasks(app, [await app.tasks.enqueue('step')]);

    expect(task).toMatchObject({ group: null, result: { group: null } });
  });

  it('do not rescan thousands of blocked groups for each task of an unblocked one', async () => {
    const app = await bootWithoutWorker(store, { step: [{ ordered: true }, writeEntry] });
    const blockedTasks = range(3_000).map((n) => ({ type: 'step', group: `tenant-${n}` }));
    await app.tasks.enqueueMany([...blockedTasks.map((task) => ({ ...task, delay: '1h' })), ...blockedTasks]);
    const entries = range(40).map(String);
    await app.tasks.enqueueMany(createSteps('tenant-2000x', ...entries));
    const queryCandidates = jest.spyOn(getStore(app).worker, 'queryCandidates');
    await app.execution.runDue();

    expect(await store.readLedger()).toEqual(entries);
    const snapshots: any[] = await Promise.all(queryCandidates.mock.results.map(({ value }) => value));
    expect(snapshots.flatMap(({ groups }) => groups).length).toBeLessThan((entries.length * blockedTasks.length) / 2);
  }, 600_000);
});
