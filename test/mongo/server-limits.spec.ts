import { beforeAll, expect, it } from '@jest/globals';
import { mongoStore } from 'nestjs-task-queue/mongo';
import { type MongoServer, startMongo } from '../../tools/servers/mongo.ts';
import { getRejection } from '../support/expectations.ts';
import { afterFile, describeWith } from '../support/index.ts';
import { connectToNewDatabase, pauseBeforeCommand, createTask, useMongoFixture } from './fixture.ts';

describeWith('mongo', "MongoDB's own limits", () => {
  let server: MongoServer;
  beforeAll(async () => void (server = await startMongo()));
  afterFile(() => server?.stop());
  const mongo = useMongoFixture(() => connectToNewDatabase(server.url));
  const getAdminDb = () => mongo.client.db('admin');

  it("rejects a transaction that exceeds the server's cache, stores none of its tasks and names the fix", async () => {
    const { tasks } = await mongo.bootApp({ store: mongoStore({ client: mongo.client }), worker: false }, {});
    const list = Array.from({ length: 20_000 }, () => ({ type: 'a', payload: 'x'.repeat(1_000) }));
    const enqueueing = mongo.client.withSession(async (session) => {
      session.startTransaction();
      for (let batchIndex = 0; batchIndex < 30; batchIndex++) await tasks.enqueueMany(list, { session });
    });

    await expect(enqueueing).rejects.toMatchObject({
      field: 'tasks',
      message: expect.stringContaining('Enqueue fewer'),
    });
    expect(await mongo.db.collection('task_queue_tasks').countDocuments()).toBe(0);
  });

  const failNextCommand = (data: object) =>
    getAdminDb().command({ configureFailPoint: 'failCommand', mode: { times: 1 }, data });

  it('a claim continues when the server is too busy to start the transaction that probes for locks', async () => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    await app.insertTasks(createTask({ key: 'locked' }));
    await app.client.withSession(async (session) => {
      session.startTransaction();
      await app.store.requests.insert([createTask({ key: 'locked' })], session);
      expect(await worker.claimTasks()).toEqual([]);

      const unlockedIds = await app.insertTasks(createTask());
      await failNextCommand({ failCommands: ['update'], errorCode: 24 });
      expect((await worker.claimTasks(2)).map(({ id }) => id)).toEqual(unlockedIds);
    });
  });

  it('the diagnostics report working notifications on a slow server', async () => {
    const app = await mongo.startInstance();
    await failNextCommand({ failCommands: ['insert'], blockConnection: true, blockTimeMS: 3_200 });
    expect(await app.store.admin.diagnose()).toContainEqual(
      expect.objectContaining({ check: 'notifications', ok: true }),
    );
  });

  it('25 tasks that change one document all commit once, without using a retry', async () => {
    const ledger = mongo.db.collection<any>('ledger');
    await ledger.insertOne({ _id: 1, n: 0 });
    const { runTask } = await mongo.bootApp(
      { store: mongoStore({ client: mongo.client }) },
      {
        async count(_, { session }) {
          await ledger.updateOne({ _id: 1 }, { $inc: { n: 1 } }, { session });
        },
      },
    );
    const finished = await Promise.all(Array.from({ length: 25 }, () => runTask('count', null)));
    expect(finished.filter(({ status, retryCount }) => status !== 'COMPLETED' || retryCount > 0)).toEqual([]);
    expect(await ledger.findOne()).toEqual({ _id: 1, n: 25 });
  });

  it('a commit that fails with a step-down, and whose retry finds no transaction, is an interruption', async () => {
    const worker = await mongo.startInstance();
    const { session, commit, transaction } = await worker.beginAttempt();
    await worker.ledger.insertOne({}, { session });
    await failNextCommand({ failCommands: ['commitTransaction'], errorCode: 11602 });
    let commitCount = 0;
    const { paused, resume } = pauseBeforeCommand(
      worker.client,
      (name) => name === 'commitTransaction' && ++commitCount === 2,
    );
    const committing = getRejection(commit());
    await paused;
    await getAdminDb().command({ killSessions: [session.id] });
    resume();

    const error = await committing;
    expect(error).toMatchObject({ codeName: 'NoSuchTransaction' });
    expect(transaction.isInterruption(error)).toBe(true);
  });

  it.each(['commit', 'next statement'])(
    'a transaction past its lifetime fails at its %s, and names the limit',
    async (step) => {
      await getAdminDb().command({ setParameter: 1, transactionLifetimeLimitSeconds: 1 });
      mongo.addCleanup(() => getAdminDb().command({ setParameter: 1, transactionLifetimeLimitSeconds: 60 }));
      const ledger = mongo.db.collection<any>('ledger');
      let runCount = 0;
      const { runTask } = await mongo.bootApp(
        { store: mongoStore({ client: mongo.client }) },
        {
          async slow(_, { session }) {
            runCount++;
            await ledger.insertOne({ _id: 1 }, { session });
            // This insert waits for the lock, which the server releases when it aborts the transaction.
            await ledger.insertOne({ _id: 1, outside: true });
            if (step !== 'commit') await ledger.insertMany([{}], { session });
          },
        },
      );
      const { status, errorMessage } = await runTask('slow', null);
      expect({ status, runCount }).toEqual({ status: 'ERROR', runCount: 1 });
      expect(errorMessage).toMatch(/transactionLifetimeLimitSeconds \(1 s\).*transactional: false/);
      expect(await ledger.find().toArray()).toEqual([{ _id: 1, outside: true }]);
    },
  );
});
