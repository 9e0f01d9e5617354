import { expect, it } from '@jest/globals';
import { describeStores, type QueueApp } from '../../support/queue-app.ts';
import { bootWithAdmin, bootWithoutWorker, bootThreeWorkers } from '../../support/admin-app.ts';
import { waitForTasks, getIds, range, getStatuses } from '../../support/tasks.ts';
import { getDateIn, HOUR } from '../../support/time.ts';
import { NO_TICK, getStore } from '../../support/faults.ts';
import { waitUntil } from '../../support/expectations.ts';

async function enqueueChain({ tasks }: QueueApp, payloads: string[], firstOptions = {}) {
  const chainTasks = [await tasks.enqueue('writeEntry', payloads[0], firstOptions)];
  for (const payload of payloads.slice(1))
    chainTasks.push(await tasks.enqueue('writeEntry', payload, { after: chainTasks.at(-1)!.id }));
  return chainTasks;
}

const createEntryTasks = (count: number, options = {}) =>
  range(count).map((payload) => ({ type: 'writeEntry', payload, ...options }));

describeStores('dependencies', (store) => {
  const writeEntry = async (entry: unknown, task: any) => {
    if (entry === 'fails' || (entry === 'flaky' && task.attempt === 1)) throw new Error('refused');
    await store.write(task, String(entry));
    return entry;
  };
  const summarize = async (_: unknown, task: any) =>
    (await task.dependencies()).map(({ status, result }: any) => result ?? status);

  it('run a chain in order across instances', async () => {
    const [app] = await bootThreeWorkers(store, { writeEntry });
    const payloads = range(25).map(String);
    await waitForTasks(app, await enqueueChain(app, payloads));

    expect(await store.readLedger()).toEqual(payloads);
  });

  it('fan out and in, and pass on the results', async () => {
    const [app] = await bootThreeWorkers(store, { writeEntry, summarize });
    const root = await app.tasks.enqueue('writeEntry', 'root');
    const parts = await app.tasks.enqueueMany(createEntryTasks(150, { after: root.id }));
    const [last] = await waitForTasks(app, [await app.tasks.enqueue('summarize', null, { after: getIds(parts) })]);

    expect(last!.result).toEqual(range(150));
    expect((await store.readLedger())[0]).toBe('root');
  });

  it("wait through a parent's retry and pause, whatever the child's priority", async () => {
    const app = await bootWithoutWorker(store, {
      writeEntry: [{ retries: 1, backoff: '1h' }, writeEntry],
      child: writeEntry,
    });
    const parent = await app.tasks.enqueue('writeEntry', 'flaky');
    const child = await app.tasks.enqueue('child', 'child', { after: parent.id, priority: 9 });
    await app.execution.runDue();
    await app.admin.pause('writeEntry');
    await app.execution.runDue({ until: getDateIn(2 * HOUR) });
    expect(await getStatuses(app, [parent, child])).toEqual(['PENDING', 'PENDING']);

    await app.admin.resume('writeEntry');
    await app.execution.runDue({ until: getDateIn(2 * HOUR) });
    expect(await store.readLedger()).toEqual(['flaky', 'child']);
  });

  it("respect the child's runAt, also when it is rescheduled", async () => {
    const app = await bootWithoutWorker(store, { writeEntry });
    const [parent, moved] = await enqueueChain(app, ['parent', 'moved'], { delay: '1h' });
    await app.tasks.enqueue('writeEntry', 'late', { after: parent!.id, delay: '3h' });
    await app.tasks.reschedule(moved!.id, new Date(0));
    await app.execution.runDue({ until: getDateIn(2 * HOUR) });
    expect(await store.readLedger()).toEqual(['parent', 'moved']);

    await app.execution.runDue({ until: getDateIn(4 * HOUR) });
    expect(await store.readLedger()).toEqual(['parent', 'moved', 'late']);
  });

  it('cancel down a chain when a parent fails, up to a task that runs on failure', async () => {
    const app = await bootWithoutWorker(store, { writeEntry, summarize });
    const chainTasks = await enqueueChain(app, ['fails', 'a', 'b']);
    const runsOnFailure = await app.tasks.enqueue('summarize', null, {
      after: getIds(chainTasks),
      onDependencyFailure: 'run',
    });
    await app.execution.runDue();

    expect(await app.tasks.get(runsOnFailure.id)).toMatchObject({ result: ['ERROR', 'CANCELLED', 'CANCELLED'] });
    expect((await app.tasks.get(chainTasks[1]!.id))!.errorMessage).toMatch(new RegExp(`${chainTasks[0]!.id}.*ERROR`));
    expect(await store.readLedger()).toEqual([]);
  });

  it('cancel a child as soon as any parent fails, while others are unfinished', async () => {
    const app = await bootWithoutWorker(store, { writeEntry });
    const parents = await app.tasks.enqueueMany([
      { type: 'writeEntry', payload: 'fails', delay: '1h' },
      { type: 'writeEntry', payload: 'slow', delay: '9h' },
    ]);
    const child = await app.tasks.enqueue('writeEntry', 'child', { after: getIds(parents) });
    await app.execution.runDue({ until: getDateIn(2 * HOUR) });

    expect(await getStatuses(app, [...parents, child])).toEqual(['ERROR', 'PENDING', 'CANCELLED']);
  });

  it('cascade a cancellation through a wide and deep tree, among many other blocked tasks, without the tick', async () => {
    const app = await bootWithoutWorker(store, { writeEntry }, { cron: NO_TICK });
    const others = await app.tasks.enqueueMany(createEntryTasks(1_200, { delay: '1h' }));
    await app.tasks.enqueueMany(others.map(({ id }) => ({ type: 'writeEntry', after: id })));
    const chainTasks = await enqueueChain(app, range(30).map(String), { delay: '1h' });
    const wide = await app.tasks.enqueueMany(createEntryTasks(600, { after: chainTasks.at(-1)!.id }));
    const leaves = await app.tasks.enqueueMany(wide.map(({ id }) => ({ type: 'writeEntry', after: id })));
    await app.execution.start();
    await app.execution.runDue();
    await app.tasks.cancel(chainTasks[0]!.id);

    expect(new Set((await waitForTasks(app, leaves)).map(({ status }) => status))).toEqual(new Set(['CANCELLED']));
  });

  it('evaluate a parent that had finished before the enqueue', async () => {
    const app = await bootWithoutWorker(store, { writeEntry });
    const parents = await app.tasks.enqueueMany(['ok', 'fails'].map((payload) => ({ type: 'writeEntry', payload })));
    await app.execution.runDue();
    const children = await app.tasks.enqueueMany(parents.map(({ id }) => ({ type: 'writeEntry', after: [id, id] })));
    await app.execution.runDue();

    expect(await getStatuses(app, children)).toEqual(['COMPLETED', 'CANCELLED']);
  });

  it('wait for a failed parent that an admin has retried', async () => {
    const app = await bootWithoutWorker(store, { writeEntry, slow: writeEntry, summarize });
    const parents = [await app.tasks.enqueue('slow', 'slow'), await app.tasks.enqueue('writeEntry', 'retried')];
    const child = await app.tasks.enqueue('summarize', null, { after: getIds(parents), onDependencyFailure: 'run' });
    await app.tasks.cancel(parents[1]!.id);
    await app.execution.runDue({ types: ['summarize'] });
    await app.admin.retry(parents[1]!.id);
    await app.execution.runDue({ types: ['slow', 'summarize'] });
    expect(await getStatuses(app, [child])).toEqual(['PENDING']);

    await app.execution.runDue();
    expect(await app.tasks.get(child.id)).toMatchObject({ result: ['slow', 'retried'] });
  });

  it('release a child whose parent finished while its enqueue was uncommitted', async () => {
    const release = Promise.withResolvers<void>();
    const other = await bootWithoutWorker(store);
    const app = await bootWithAdmin(store, { parent: () => release.promise, writeEntry });
    const parent = await app.tasks.enqueue('parent');
    const child = await other.transaction(async (transaction) => {
      const enqueued = await other.tasks.enqueue('writeEntry', 'child', { after: parent.id, ...transaction });
      release.resolve();
      await waitForTasks(app, [parent]);
      return enqueued;
    });

    expect(await waitForTasks(app, [child])).toMatchObject([{ status: 'COMPLETED' }]);
  });

  it("can be built inside a handler, and can depend on the handler's own task", async () => {
    const app = await bootWithoutWorker(store, {
      writeEntry,
      async plan(_, { id, manager, session }) {
        const parts = await app.tasks.enqueueMany(createEntryTasks(2, { after: id }), { manager, session });
        await app.tasks.enqueue('writeEntry', 'last', { after: getIds(parts), manager, session });
      },
    });
    await app.tasks.enqueue('plan');
    await app.execution.runDue();

    expect((await store.readLedger()).slice(2)).toEqual(['last']);
  });

  it('reject an unknown id, store nothing, and leave the transaction usable', async () => {
    const app = await bootWithoutWorker(store, { writeEntry });
    const deleted = await app.tasks.enqueue('writeEntry');
    await app.tasks.cancel(deleted.id);
    await app.admin.delete(deleted.id);
    await app.transaction(async (transaction) => {
      for (const id of [deleted.id, 'no-such-id', '99999999999999999999999']) {
        const list = [...createEntryTasks(1), { type: 'writeEntry', after: id }];
        await expect(app.tasks.enqueueMany(list, transaction)).rejects.toThrow(id);
      }
      await app.tasks.enqueue('writeEntry', 'kept', { after: [], ...transaction });
    });
    await app.execution.runDue();

    expect(await store.readLedger()).toEqual(['kept']);
  });

  it('never prune the parent of an unfinished task, and prune it afterwards', async () => {
    const app = await bootWithoutWorker(store, { writeEntry, summarize }, { retention: 1 });
    const parent = await app.tasks.enqueue('writeEntry', 'parent');
    const child = await app.tasks.enqueue('summarize', null, { after: parent.id, delay: '1h' });
    const unrelated = await app.tasks.enqueue('writeEntry', 'unrelated', { after: parent.id });
    await app.execution.start();
    await waitUntil(async () => !(await app.tasks.get(unrelated.id)));
    expect(await app.tasks.get(parent.id)).toMatchObject({ result: 'parent' });

    await app.tasks.reschedule(child.id, new Date(0));
    await waitUntil(async () => !(await app.tasks.get(parent.id)));
  });

  it('never prune a parent that an uncommitted enqueue depends on', async () => {
    const app = await bootWithoutWorker(
      store,
      { writeEntry, check: (_, task) => summarize(_, task).then((seen) => writeEntry(seen, task)) },
      { retention: 1 },
    );
    const [older, parent] = await app.tasks.enqueueMany([
      { type: 'writeEntry', delay: '1h' },
      { type: 'writeEntry', payload: 'parent' },
    ]);
    await app.tasks.cancel(older!.id);
    await app.transaction(async (transaction) => {
      await app.tasks.enqueue('check', null, { after: parent!.id, ...transaction });
      await app.execution.start();
      await waitUntil(async () => (await app.tasks.get(parent!.id))?.status !== 'PENDING');
      await app.execution.runDue();
      await getStore(app).maintenance.prune({ COMPLETED: 0, CANCELLED: 0 });
      expect(await getStatuses(app, [older!, parent!])).toEqual([undefined, 'COMPLETED']);
    });
    await waitUntil(async () => (await store.readLedger()).length === 2);

    expect(await store.readLedger()).toEqual(['parent', 'parent']);
  });

  it('ignore the dependencies of a duplicate', async () => {
    const app = await bootWithoutWorker(store, { writeEntry });
    const parent = await app.tasks.enqueue('writeEntry', 'parent', { delay: '1h' });
    const { id } = await app.tasks.enqueue('writeEntry', 'keyed', { uniqueKey: 'k' });
    expect(await app.tasks.enqueue('writeEntry', null, { uniqueKey: 'k', after: parent.id })).toEqual({
      id,
      created: false,
    });
    await app.execution.runDue();

    expect(await store.readLedger()).toEqual(['keyed']);
  });
});
