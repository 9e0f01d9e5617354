import { beforeAll, expect, it } from '@jest/globals';
import { mongoStore } from 'nestjs-task-queue/mongo';
import { type MongoServer, startMongo } from '../../tools/servers/mongo.ts';
import { waitForAbort } from '../support/expectations.ts';
import { afterFile, describeWith } from '../support/index.ts';
import { connectToNewDatabase, createTask, useMongoFixture } from './fixture.ts';

describeWith('mongo', 'a standalone MongoDB server', () => {
  let server: MongoServer;
  beforeAll(async () => void (server = await startMongo({ members: 0 })));
  afterFile(() => server?.stop());
  const mongo = useMongoFixture(() => connectToNewDatabase(server.url));
  const createOptions = () => ({ store: mongoStore({ client: mongo.client }), defaults: { transactional: false } });

  it('fails the boot of a transactional handler, and says what to change', async () => {
    const booting = mongo.bootApp({ store: createOptions().store }, { job: () => {} });
    await expect(booting).rejects.toThrow(/--replSet.*transactional: false|transactional: false.*--replSet/s);
  });

  it('runs lists, keys, dependencies, limits, error handlers and schedules', async () => {
    const [alerted, ticked] = [Promise.withResolvers<unknown>(), Promise.withResolvers<void>()];
    const order: number[] = [];
    const { tasks, runTask } = await mongo.bootApp(createOptions(), {
      step: [{ ordered: true, rateLimit: { max: 100, per: '1s' } }, (n) => void order.push(n)],
      sum: (_, { session }) =>
        mongo.db
          .collection('ledger')
          .insertOne({}, { session })
          .then(() => order.length),
      broken: [{ onError: 'alert' }, () => Promise.reject(new Error('Broken'))],
      alert: alerted.resolve,
      tick: [{ schedule: { cron: '* * * * * *' } }, () => ticked.resolve()],
    });
    const steps = await tasks.enqueueMany(
      [1, 2, 3, 3].map((n) => ({ type: 'step', payload: n, group: 'a', uniqueKey: n })),
    );
    expect(steps.map(({ created }) => created)).toEqual([true, true, true, false]);

    expect(await runTask('sum', null, { after: steps.map(({ id }) => id) })).toMatchObject({ result: 3 });
    expect(order).toEqual([1, 2, 3]);
    const broken = await runTask('broken', null);
    expect(await alerted.promise).toEqual({ taskId: broken.id });
    await ticked.promise;
  });

  it('notifies the workers of other processes', async () => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    const [listening, notified] = [Promise.withResolvers<void>(), Promise.withResolvers<unknown>()];
    worker.store.worker.listen((notification) =>
      notification.missed ? listening.resolve() : notified.resolve(notification),
    );
    await listening.promise;
    await app.insertTasks(createTask());
    expect(await notified.promise).toEqual({ types: ['job'] });
  });

  it('cancels a running task', async () => {
    const started = Promise.withResolvers<void>();
    const { tasks } = await mongo.bootApp(createOptions(), {
      slow: (_, task) => (started.resolve(), waitForAbort(task.signal)),
    });
    const { id } = await tasks.enqueue('slow', null);
    await started.promise;
    await tasks.cancel(id);
    expect(await tasks.waitFor(id)).toMatchObject({ status: 'CANCELLED' });
  });

  it('stores nothing of a list whose insert failed halfway', async () => {
    const { tasks } = await mongo.bootApp(createOptions(), {});
    await mongo.db.command({ collMod: 'task_queue_tasks', validator: { type: { $ne: 'invalid' } } });
    await expect(tasks.enqueueMany(['mail', 'invalid'].map((type) => ({ type, payload: null })))).rejects.toThrow(
      'validation',
    );
    expect(await mongo.db.collection('task_queue_tasks').countDocuments()).toBe(0);
  });
});
