import { expect, it } from '@jest/globals';
import { describeWith } from '../support/index.ts';
import { pauseBeforeCommand, type StoreInstance, createTask, createTasks, useMongoFixture } from './fixture.ts';

const matchUpdate = (collection: string) => (name: string, target: string) =>
  /update|findAndModify/.test(name) && target === collection;
const getIds = (tasks: Array<{ id: string }>) => tasks.map(({ id }) => id);

describeWith('mongo', 'between the steps of an operation on MongoDB', () => {
  const mongo = useMongoFixture();

  function openTransaction({ client }: StoreInstance) {
    const session = client.startSession();
    session.startTransaction();
    mongo.addCleanup(() => session.endSession());
    return session;
  }

  it.each([1, 3])('a claim of %i leaves a task that was rescheduled after it was read', async (count) => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    const [rescheduledId, ...otherIds] = await app.insertTasks(...createTasks(count));
    const { paused, resume } = pauseBeforeCommand(worker.client, matchUpdate('tasks'));
    const claiming = worker.claimTasks(count);
    await paused;
    await app.store.requests.reschedule(rescheduledId!, new Date(Date.now() + 3_600_000));
    resume();
    expect(getIds(await claiming)).toEqual(otherIds);
  });

  it('a claim reads back only the tasks that it claimed itself', async () => {
    const [slow, fast] = [await mongo.startInstance(), await mongo.startInstance()];
    const ids = await fast.insertTasks(...createTasks(5));
    const { paused, resume } = pauseBeforeCommand(slow.client, matchUpdate('tasks'));
    const claiming = slow.claimTasks(5);
    await paused;
    expect(getIds(await fast.claimTasks(2))).toEqual(ids.slice(0, 2));
    resume();
    expect(getIds(await claiming)).toEqual(ids.slice(2));
  });

  it('a worker that was deregistered during its claim releases the tasks', async () => {
    const [deregistered, other] = [await mongo.startInstance(), await mongo.startInstance()];
    const ids = await other.insertTasks(...createTasks(2));
    const { paused, resume } = pauseBeforeCommand(deregistered.client, matchUpdate('tasks'));
    const claiming = deregistered.claimTasks(2);
    await paused;
    await other.store.maintenance.deregisterWorker(deregistered.workerId);
    resume();
    expect(await claiming).toEqual([]);
    expect(getIds(await other.claimTasks(2))).toEqual(ids);
  });

  it('tasks claimed in the name of a deregistered worker that then died are rescued', async () => {
    const [dead, rescuer] = [await mongo.startInstance(), await mongo.startInstance()];
    const ids = await dead.insertTasks(createTask());
    await dead.claimTasks();
    await mongo.db.collection<any>('task_queue_workers').deleteOne({ _id: dead.workerId });

    const { maintenance } = rescuer.store;
    expect((await maintenance.promoteDueTasks({ declaredNames: [] })).hasExpiredWorkers).toBe(true);
    expect(getIds(await maintenance.expireWorker(dead.workerId))).toEqual(ids);
  });

  it.each(['tasks', 'starts', 'gates'])(
    'a conditional claim that was paused before writing to %s starts nothing',
    async (collection) => {
      const [slow, fast] = [await mongo.startInstance(), await mongo.startInstance()];
      const [first, second] = (await fast.insertTasks(...createTasks(2))) as [string, string];
      const queryCandidates = () => fast.store.worker.queryCandidates({ type: 'job', limit: 5, rateScope: 'type' });
      const { version } = await queryCandidates();
      const rate = { scope: 'type', windowMs: 60_000, stepMs: 100 } as const;
      const claimIfVersion = ({ store, workerId: worker }: StoreInstance, id: string) =>
        store.worker.claimIfVersion({ worker, type: 'job', version, ids: [id], rate, inlineBytes: 100 });

      const { paused, resume } = pauseBeforeCommand(slow.client, matchUpdate(collection));
      const slowClaim = claimIfVersion(slow, first);
      await paused;
      expect(await claimIfVersion(fast, second)).toHaveLength(1);
      resume();

      expect(await slowClaim).toBeUndefined();
      expect(await queryCandidates()).toMatchObject({
        total: { running: 1, started: 1 },
        groups: [{ tasks: [{ id: first }] }],
      });
    },
  );

  it.each([1, 300])("claims skip %i tasks that a caller's transaction has locked", async (count) => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    const keyedTasks = createTasks(count, (index) => ({ key: `key-${index}` }));
    const lockedIds = await app.insertTasks(...keyedTasks);
    const unlockedIds = await app.insertTasks(...createTasks(3));
    const session = openTransaction(app);
    expect(await app.store.requests.insert(keyedTasks, session)).toEqual(
      lockedIds.map((id) => ({ id, created: false })),
    );

    expect(getIds(await worker.claimTasks(500))).toEqual(unlockedIds);
    expect(await worker.claimTasks(500)).toEqual([]);
    await session.commitTransaction();
    expect(getIds(await worker.claimTasks(500))).toEqual(lockedIds);
  });

  it("settlements skip a task that a caller's transaction is cancelling", async () => {
    // Without retries, a write that waits for the lock until its socket times out fails the test.
    const worker = await mongo.startInstance({ client: { retryWrites: false } });
    const app = await mongo.startInstance();
    const ids = await app.insertTasks(...createTasks(3));
    const settlements = (await worker.claimTasks(3)).map(({ id, claim }) => ({
      id,
      claim,
      worker: worker.workerId,
      status: 'COMPLETED' as const,
    }));
    const session = openTransaction(app);
    await app.store.requests.cancel({ ids: [ids[1]!] }, [], session);

    expect((await worker.store.worker.settle(settlements)).statuses).toEqual(['applied', 'locked', 'applied']);
    expect((await worker.store.worker.settle([{ ...settlements[1]!, fence: true }])).statuses).toEqual(['locked']);
    await session.abortTransaction();
    expect((await worker.store.worker.settle([settlements[1]!])).statuses).toEqual(['applied']);
  });

  it('a coalesced insert leaves out a task whose key an open transaction has locked', async () => {
    const app = await mongo.startInstance();
    await app.store.requests.insert([createTask({ key: 'locked' })], openTransaction(app));
    const results = await app.store.requests.insertCoalesced([
      createTask(),
      createTask({ key: 'locked' }),
      createTask(),
    ]);
    expect(results[1]).toBeUndefined();
    const stored = await mongo.db.collection('task_queue_tasks').distinct('_id');
    expect(stored).toEqual(results.flatMap((result) => result?.id ?? []));
  });

  it("a parent outlives its retention while its child's enqueue is uncommitted", async () => {
    const app = await mongo.startInstance();
    const { settlement, task } = await app.beginAttempt();
    const session = openTransaction(app);
    const [child] = await app.store.requests.insert([createTask({ after: [task.id] })], session);
    await app.store.worker.settle([{ ...settlement, status: 'COMPLETED' }]);
    await app.store.maintenance.resolveDependents([task.id], false);
    await app.store.maintenance.prune({ COMPLETED: 0 });
    await session.commitTransaction();

    await app.store.maintenance.resolveDependents([], false);
    expect(getIds(await app.claimTasks())).toEqual([child!.id]);
    expect(getIds(await app.store.requests.listDependencies(child!.id))).toEqual([task.id]);
  });

  it.each([
    ['COMPLETED', 'reported', 'PROCESSING'],
    ['COMPLETED', 'unreported', 'PROCESSING'],
    ['ERROR', 'reported', 'CANCELLED'],
    ['ERROR', 'unreported', 'CANCELLED'],
  ] as const)(
    'a child needs no sweep when its parent finishes as %s just before it is stored, %s',
    async (status, parentReport, expected) => {
      const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
      const { maintenance } = worker.store;
      const { settlement, task } = await worker.beginAttempt();
      const { paused, resume } = pauseBeforeCommand(
        app.client,
        (name, collection) => name === 'insert' && collection === 'tasks',
      );
      const enqueuing = app.insertTasks(createTask({ after: [task.id] }));
      await paused;
      await worker.store.worker.settle([{ ...settlement, status }]);
      if (parentReport === 'reported') await maintenance.resolveDependents([task.id], false);
      resume();
      const [child] = await enqueuing;

      await maintenance.resolveDependents([], false);
      await worker.claimTasks();
      expect(await app.getStatus(child!)).toBe(expected);
    },
  );

  it('the sweep releases a child whose enqueuer died as its parent finished', async () => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    const { settlement, task } = await worker.beginAttempt();
    const insertPause = pauseBeforeCommand(
      app.client,
      (name, collection) => name === 'insert' && collection === 'tasks',
    );
    const enqueuing = app.insertTasks(createTask({ after: [task.id] }));
    await insertPause.paused;
    await worker.store.worker.settle([{ ...settlement, status: 'COMPLETED' }]);
    const recheckPause = pauseBeforeCommand(
      app.client,
      (name, collection) => name === 'find' && collection === 'tasks',
    );
    insertPause.resume();
    await recheckPause.paused;

    await worker.store.maintenance.resolveDependents([], true);
    const claimed = await worker.claimTasks();
    recheckPause.resume();
    expect(getIds(claimed)).toEqual(await enqueuing);
  });

  it('text that looks like a field path or an operator stays text', async () => {
    const app = await mongo.startInstance();
    const [text, json] = ['$payload', '"$$ROOT"'];
    const task = createTask({ type: text, key: text, group: text, ref: { table: text, id: text }, debounce: {} });
    const [id] = await app.insertTasks(task);
    await app.insertTasks({ ...task, payload: json, context: json });
    const [claimed] = await app.claimTasks(1, [text]);
    const attempt = { outcome: 'failed', error: text, stack: text } as const;
    await app.store.worker.settle([
      {
        id: id!,
        claim: claimed!.claim,
        worker: app.workerId,
        status: 'ERROR',
        errorMessage: text,
        progress: json,
        attempt,
      },
    ]);
    expect(await app.store.admin.inspect(id!, 1)).toMatchObject({
      task: { type: text, key: text, group: text, payload: '$$ROOT', progress: '$$ROOT', errorMessage: text },
      attempts: [attempt],
    });

    const schedule = {
      name: text,
      type: text,
      cron: text,
      timeZone: text,
      payload: json,
      missed: 'once',
      priority: 0,
      group: text,
    } as const;
    await app.store.schedules.save(schedule, new Date(0));
    expect((await app.store.schedules.listDueSchedules({ declaredNames: [], limit: 1 })).due).toMatchObject([schedule]);
  });
});
