import { expect, it } from '@jest/globals';
import { describeWith } from '../support/index.ts';
import { createTask, createTasks, useMongoFixture } from './fixture.ts';

const BACKLOG_SIZE = 6_000;
const PAGE = { limit: 10 };

describeWith('mongo', 'with a large backlog on MongoDB', () => {
  const mongo = useMongoFixture();

  /** Returns the maximum number of index entries or documents that one statement of `work` examined. */
  async function getMaxExamined(work: () => Promise<unknown>) {
    const profile = mongo.db.collection('system.profile');
    await profile.drop();
    await mongo.db.command({ profile: 2 });
    await work();
    await mongo.db.command({ profile: 0 });
    const statements = await profile.find({ keysExamined: { $exists: true } }).toArray();
    expect(statements).not.toHaveLength(0);
    return Math.max(...statements.flatMap(({ keysExamined, docsExamined }) => [keysExamined, docsExamined]));
  }

  it('no operation reads much more than it returns', async () => {
    const app = await mongo.startInstance({ notify: false });
    const { worker, maintenance, admin, requests, schedules } = app.store;
    const completeTasks = async (count: number, types: string[]) =>
      worker.settle(
        (await app.claimTasks(count, types)).map(({ id, claim }) => ({
          id,
          claim,
          worker: app.workerId,
          status: 'COMPLETED',
        })),
      );
    const otherTypes = Array.from({ length: 150 }, (_, index) => `type-${index}`);
    await app.insertTasks(...createTasks(BACKLOG_SIZE, (index) => ({ group: index % 2 ? 'tenant' : undefined })));
    await completeTasks(BACKLOG_SIZE, ['job']);
    await app.insertTasks(...createTasks(BACKLOG_SIZE, () => ({ type: 'paused' })));
    await admin.setTypePaused('paused', true);
    await app.insertTasks(
      ...createTasks(BACKLOG_SIZE, (index) => ({ delayMs: 3_600_000, key: `key-${index}`, priority: 5 })),
    );
    const parents = await app.insertTasks(...createTasks(BACKLOG_SIZE));
    await app.insertTasks(
      ...createTasks(BACKLOG_SIZE, (index) => ({ type: 'grouped', group: `tenant-${index % 12}` })),
    );
    const [child] = await app.insertTasks(createTask({ after: parents }));
    while ((await maintenance.resolveDependents([], false)).hasMore);
    const nightly = {
      name: 'nightly',
      type: 'job',
      cron: '',
      timeZone: '',
      payload: '',
      missed: 'once',
      priority: 0,
      group: null,
    } as const;
    await schedules.save(nightly, new Date(0));

    const queryCandidates = (ordered: boolean) =>
      worker.queryCandidates({
        type: 'grouped',
        groups: { after: 'tenant-5', limit: 10, ordered },
        limit: 3,
        rateScope: 'group',
      });
    const expectSecondPage = async (request: Omit<Parameters<typeof admin.scan>[0], 'limit'>) => {
      const page = await admin.scan({ ...request, ...PAGE });
      expect(await admin.scan({ ...request, ...PAGE, after: page.at(-1)!.position })).toHaveLength(PAGE.limit);
    };
    const operations = {
      claimOne: () => app.claimTasks(1),
      claimMany: () => app.claimTasks(20),
      claimAmongTypes: () => app.claimTasks(20, ['paused', 'job', ...otherTypes]),
      settleAndResolveDependents: () =>
        completeTasks(20, ['job']).then(() => maintenance.resolveDependents(parents.slice(41, 61), false)),
      promoteDueTasks: () => maintenance.promoteDueTasks({ declaredNames: [], limitedTypes: ['absent', 'job'] }),
      reconcile: () => worker.reconcile(app.workerId, []),
      queryGroups: () => queryCandidates(false),
      queryOrderedGroups: () => queryCandidates(true),
      insertDuplicate: () => app.insertTasks(createTask({ key: 'key-7' })),
      cancelByKey: () => requests.cancel({ type: 'job', key: 'key-8' }, []),
      listDueSchedules: () => schedules.listDueSchedules({ declaredNames: [], limit: 10 }),
      prune: () => maintenance.prune({ COMPLETED: 3_600_000 }),
      getLimitUsage: () => admin.getLimitUsage('grouped', 'tenant-3'),
      scanPending: () => expectSecondPage({ statusPartition: 'PENDING' }),
      scanPendingInGroup: () => expectSecondPage({ statusPartition: 'PENDING', group: 'tenant-3' }),
      scanFinished: () => expectSecondPage({ statusPartition: ['COMPLETED', 'ERROR'] }),
      scanFinishedInGroup: () => expectSecondPage({ statusPartition: ['COMPLETED'], group: 'tenant' }),
    };
    const excessiveCounts: Record<string, number> = {};
    for (const [name, work] of Object.entries(operations)) {
      const count = await getMaxExamined(work);
      if (count > 150) excessiveCounts[name] = count;
    }
    expect(excessiveCounts).toEqual({});
    expect(await app.getStatus(child!)).toBe('PENDING');
  });

  it('a claim and a prune that find nothing cost the same few commands, however many types there are', async () => {
    const app = await mongo.startInstance({ notify: false, client: { monitorCommands: true } });
    const types = Array.from({ length: 450 }, (_, index) => `type-${index}`);
    await app.insertTasks(...types.map((type) => createTask({ type })));
    const claimed = await app.claimTasks(450, types);
    expect(claimed.map(({ type }) => type)).toEqual(types);
    await app.store.worker.settle(
      claimed.map(({ id, claim }) => ({ id, claim, worker: app.workerId, status: 'COMPLETED' })),
    );

    const commands: string[] = [];
    app.client.on('commandStarted', ({ commandName }) => commands.push(commandName));
    expect(await app.claimTasks(25, types)).toEqual([]);
    expect(commands.splice(0)).toEqual(['aggregate']);
    await app.store.maintenance.prune({ COMPLETED: 3_600_000, ERROR: 3_600_000, CANCELLED: 3_600_000 });
    expect(commands).toEqual(['hello', 'aggregate']);
  });

  it('claims among hundreds of types respect priority, age and pauses', async () => {
    const app = await mongo.startInstance({ notify: false });
    const types = Array.from({ length: 250 }, (_, index) => `type-${index}`);
    const tasks = createTasks(1_000, (index) => ({
      type: types[index % types.length]!,
      priority: index % 3,
      group: index % 7 ? undefined : 'tenant',
    }));
    const ids = await app.insertTasks(...tasks);
    await app.store.admin.setTypePaused('type-140', true);
    const expected = tasks
      .map(({ type, priority }, index) => ({ id: ids[index], type, priority: priority! }))
      .filter(({ type }) => type !== 'type-140')
      .sort((a, b) => b.priority - a.priority);

    const claimed: object[] = [];
    for (const limit of [10, 150, 300, 1_000]) claimed.push(...(await app.claimTasks(limit, types)));
    expect(claimed).toMatchObject(expected);
  });

  it('a claim among many cheap types takes and reads no more than the limit of one', async () => {
    const app = await mongo.startInstance({ notify: false });
    const types = Array.from({ length: 200 }, (_, index) => ({ type: `type-${index}`, limit: 20, cost: 0.001 }));
    await app.insertTasks(...createTasks(BACKLOG_SIZE, (index) => ({ type: types[index % types.length]!.type })));
    const expectClaim = async () =>
      expect(await app.store.worker.claim({ worker: app.workerId, types, budget: 25, inlineBytes: 100 })).toMatchObject(
        {
          tasks: { length: 20 },
          drainedTypes: [],
        },
      );
    expect(await getMaxExamined(expectClaim)).toBeLessThan(500);
  });

  it('a fan-out of an unfinished parent costs a worker no write until the parent finishes', async () => {
    const app = await mongo.startInstance({ notify: false, client: { monitorCommands: true } });
    const { task, settlement } = await app.beginAttempt();
    await app.insertTasks(...createTasks(2_500, () => ({ after: [task.id] })));

    const commands = new Set<string>();
    app.client.on('commandStarted', ({ commandName }) => commands.add(commandName));
    expect(await app.store.maintenance.resolveDependents([], false)).toEqual({
      cancelledIds: [],
      hasReleasedTasks: false,
      hasMore: false,
    });
    expect(commands).not.toContain('update');

    expect(await app.store.worker.settle([{ ...settlement, status: 'COMPLETED' }])).toMatchObject({
      hasDependents: true,
    });
    while ((await app.store.maintenance.resolveDependents([task.id], false)).hasMore);
    expect(await app.claimTasks(3_000)).toHaveLength(2_500);
  });

  it('counts are exact for a rare type that follows a huge one in the index', async () => {
    const app = await mongo.startInstance({ notify: false });
    await app.insertTasks(
      ...createTasks(15_000, () => ({ type: 'a-huge' })),
      ...createTasks(3, () => ({ type: 'b-rare' })),
    );
    const [huge, rare] = await app.store.admin.countTasks();
    expect(rare).toMatchObject({ type: 'b-rare', kind: 'ready', count: 3, estimated: false });
    expect(huge).toMatchObject({ type: 'a-huge', estimated: true, oldest: expect.any(Date) });
    expect(Math.abs(huge!.count - 15_000)).toBeLessThan(500);
  });
});
