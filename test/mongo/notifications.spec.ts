import { EventEmitter, on } from 'node:events';
import { expect, it } from '@jest/globals';
import type { QueueNotification } from '../../src/core/notifier.ts';
import { startProxy } from '../../tools/servers/proxy.ts';
import { waitUntil } from '../support/expectations.ts';
import { describeWith } from '../support/index.ts';
import { type StoreInstance, createTask, createTasks, useMongoFixture } from './fixture.ts';

/** Starts listening, and returns a function that waits for the next notification that matches `predicate`. */
function startListening({ store }: StoreInstance) {
  const emitter = new EventEmitter();
  const notifications = on(emitter, 'notification');
  store.worker.listen((notification) => emitter.emit('notification', notification));
  return async (predicate: (notification: QueueNotification) => unknown = () => true): Promise<QueueNotification> => {
    for (;;) {
      const [notification] = (await notifications.next()).value as [QueueNotification];
      if (predicate(notification)) return notification;
    }
  };
}

describeWith('mongo', 'notifications on MongoDB', () => {
  const mongo = useMongoFixture();
  const countNotifications = () => mongo.db.collection('task_queue_signals').countDocuments({ wake: /job/ });

  it('are one event for a list, and none for a drain', async () => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    const receiveNext = startListening(worker);
    expect(await receiveNext()).toEqual({ missed: true });
    await app.insertTasks(...createTasks(1_000));
    expect(await receiveNext()).toEqual({ types: ['job'] });

    const claimed = await worker.claimTasks(1_000);
    await worker.store.worker.settle(
      claimed.map(({ id, claim }) => ({ id, claim, worker: worker.workerId, status: 'COMPLETED' })),
    );
    await worker.store.close();
    expect(await countNotifications()).toBe(1);
  });

  it("follow the commit of a caller's transaction, and not its rollback", async () => {
    const [worker, app] = [await mongo.startInstance(), await mongo.startInstance()];
    const receiveNext = startListening(worker);
    await receiveNext();
    await app.client.withSession(async (session) => {
      session.startTransaction();
      await app.store.requests.insert([createTask({ type: 'rolled-back' })], session);
      await session.abortTransaction();
      await session.withTransaction(() => app.store.requests.insert([createTask({ type: 'committed' })], session));
    });
    expect(await receiveNext()).toEqual({ types: ['committed'] });
  });

  it('resume after a disconnect, and report any that were missed', async () => {
    const proxy = await startProxy(mongo.url);
    mongo.addCleanup(proxy.stop);
    const [worker, app] = [await mongo.startInstance({ url: proxy.url }), await mongo.startInstance()];
    const receiveNext = startListening(worker);
    await receiveNext();

    proxy.rejectConnections(true);
    proxy.disconnectAll();
    await app.insertTasks(createTask({ type: 'during' }));
    proxy.rejectConnections(false);
    await receiveNext(({ types, missed }) => missed ?? types?.includes('during'));
    await app.insertTasks(createTask({ type: 'after' }));
    expect(await receiveNext(({ types }) => types?.includes('after'))).toEqual({ types: ['after'] });
  });

  it('resume when their socket stops responding', async () => {
    const proxy = await startProxy(mongo.url);
    mongo.addCleanup(proxy.stop);
    // Another instance migrates, so that this one's pool has few dead sockets to time out on.
    await mongo.startInstance();
    const receiveNext = startListening(await mongo.startInstance({ url: proxy.url, leaseMs: 1_000 }));
    await receiveNext();
    proxy.pauseTraffic();
    expect(await receiveNext()).toEqual({ missed: true });
    proxy.disconnectAll();
  });

  it('resume when the server kills their cursor', async () => {
    const [worker, app] = [
      await mongo.startInstance({ client: { monitorCommands: true } }),
      await mongo.startInstance(),
    ];
    const cursorId = new Promise((resolve) =>
      worker.client.on('commandStarted', ({ command }) => command.getMore && resolve(command.getMore)),
    );
    const receiveNext = startListening(worker);
    await receiveNext();
    await mongo.db.command({ killCursors: 'task_queue_signals', cursors: [await cursorId] });
    expect(await receiveNext()).toEqual({ missed: true });
    await app.insertTasks(createTask());
    expect(await receiveNext()).toEqual({ types: ['job'] });
  });

  it("repeat neither older notifications nor the worker's own", async () => {
    const [worker, stopped, app] = [
      await mongo.startInstance(),
      await mongo.startInstance(),
      await mongo.startInstance(),
    ];
    for (const type of ['older', 'old']) await stopped.insertTasks(createTask({ type }));
    await stopped.store.close();
    const receiveNext = startListening(worker);
    expect(await receiveNext()).toEqual({ missed: true });

    await worker.insertTasks(createTask());
    expect(await receiveNext()).toEqual({ types: ['job'] });
    await waitUntil(countNotifications);
    await app.insertTasks(createTask({ type: 'new' }));
    expect(await receiveNext()).toEqual({ types: ['new'] });
  });

  it('are reported by the doctor when their collection is not capped', async () => {
    const app = await mongo.startInstance();
    await mongo.db.dropCollection('task_queue_signals');
    expect(await app.store.admin.diagnose()).toContainEqual({
      check: 'notifications',
      ok: false,
      message: expect.stringContaining('task_queue_signals must be a capped collection'),
    });
  });

  it.each([{ notify: false }, { client: { maxPoolSize: 2 } }])('keep no cursor open with %j', async (options) => {
    const worker = await mongo.startInstance({ ...options, client: { ...options.client, monitorCommands: true } });
    const reads: string[] = [];
    worker.client.on('commandStarted', ({ command }) => reads.push(command.find));
    const receiveNext = startListening(worker);
    await worker.insertTasks(createTask());
    expect(await receiveNext()).toEqual({ types: ['job'] });
    expect(await worker.claimTasks()).toHaveLength(1);

    await worker.store.close();
    expect(reads).not.toContain('task_queue_signals');
    expect(await countNotifications()).toBe(options.notify === false ? 0 : 1);
  });

  it('a claim on an unresponsive socket times out, and the next one succeeds', async () => {
    const proxy = await startProxy(mongo.url);
    mongo.addCleanup(proxy.stop);
    const worker = await mongo.startInstance({
      url: proxy.url,
      leaseMs: 1_000,
      notify: false,
      client: { maxPoolSize: 1 },
    });
    await worker.insertTasks(createTask());
    proxy.pauseTraffic();
    const claimed = await worker.claimTasks().catch(() => worker.claimTasks());
    expect(claimed).toHaveLength(1);
    proxy.disconnectAll();
  });
});
