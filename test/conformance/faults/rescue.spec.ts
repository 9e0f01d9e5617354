import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, jest } from '@jest/globals';
import { createCrashedSettlement } from '../../../src/core/retry-policy.ts';
import { waitUntil } from '../../support/expectations.ts';
import {
  getAttempts,
  collectEvents,
  countByStatus,
  enqueueAll,
  createManualWorker,
  getStore,
  useFaults,
} from '../../support/faults.ts';
import { describeStores, type QueueApp } from '../../support/queue-app.ts';
import { blockEventLoop } from '../../support/time.ts';

describeStores('rescue', (store) => {
  const faults = useFaults(store);
  const writeRecord = (payload: unknown, task: any) => store.write(task, String(payload));

  /** Claims all ready tasks of `type` and settles them as crashed. */
  async function simulateCrash(app: QueueApp, type: string) {
    const worker = await createManualWorker(app, store);
    const claimed = await worker.claim(type, 100);
    await getStore(app).worker.settle(
      claimed.map((task) => createCrashedSettlement(task, worker.id, { onCrash: 'retry' })),
    );
  }

  it('keeps the claim of a worker that sends heartbeats for several leases', async () => {
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue('long');
    const { maintenance, worker: operations } = getStore(app);
    const worker = await createManualWorker(app, store, 300);
    await worker.claim('long');

    for (let heartbeatCount = 0; heartbeatCount < 6; heartbeatCount++) {
      await sleep(150);
      const sentAt = performance.now();
      expect(await operations.heartbeat(worker.id, 1)).toBe(true);
      const revokedClaims = await maintenance.expireWorker(worker.id);
      // If the machine stalled for a whole lease, the expiry is correct.
      if (performance.now() - sentAt > 300) return;
      expect(revokedClaims).toEqual([]);
    }
    await sleep(350);
    expect(await maintenance.expireWorker(worker.id)).toMatchObject([{ id }]);
    expect(await operations.heartbeat(worker.id, 1)).toBe(false);
  });

  it('waits a full lease after an outage, so that a live worker can send a heartbeat', async () => {
    const { app, proxy, boot } = await faults.startProxy();
    const rescuer = await boot({ options: { lease: 2_000 }, handlers: { other: writeRecord } });
    await sleep(1_600);
    proxy.rejectConnections(true);
    proxy.disconnectAll();
    const { id } = await app.tasks.enqueue('writeRecord');
    await (await createManualWorker(app, store, 1_500)).claim('writeRecord');
    await sleep(2_500);
    const rescued = rescuer.waitForEvent('rescued');
    const reconnectedAt = performance.now();
    proxy.rejectConnections(false);

    expect(await rescued).toMatchObject({ id });
    expect(performance.now() - reconnectedAt).toBeGreaterThan(1_500);
  });

  it('keeps tasks of a type that it does not know, pending or abandoned, for a newer worker', async () => {
    const app = await store.boot({ options: { worker: false } });
    const ids = await enqueueAll(app, 'newType', 2);
    await (await createManualWorker(app, store)).claim('newType');
    const old = await store.boot({ options: { retention: 0 }, handlers: { known: writeRecord } });
    await waitUntil(async () => (await countByStatus(app, ids, 'PENDING')) === 2);
    await old.execution.runDue();
    expect(await countByStatus(app, ids, 'PENDING')).toBe(2);

    await old.close();
    await store.boot({ handlers: { newType: writeRecord } });
    await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 2);
    expect((await store.readLedger()).sort()).toEqual(['0', '1']);
  });

  it('runs each task once when several workers rescue the same ones', async () => {
    const app = await store.boot({ options: { worker: false } });
    const ids = await enqueueAll(app, 'writeRecord', 60);
    const expiredWorker = await createManualWorker(app, store, 1_000);
    const claimed = await expiredWorker.claim('writeRecord', 60);
    for (const task of claimed.slice(0, 10)) await expiredWorker.begin(task).writeAndCommit(task.payload!);
    await Promise.all([1, 2, 3].map(() => store.boot({ handlers: { writeRecord } })));

    await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 60);
    expect((await store.readLedger()).map(Number).sort((a, b) => a - b)).toEqual(ids.map((_, n) => n));
    expect(await getAttempts(app, ids[0]!)).toMatchObject([{ outcome: 'completed', worker: expiredWorker.id }]);
    expect(await getAttempts(app, ids[59]!)).toMatchObject([{ outcome: 'crashed' }, { outcome: 'completed' }]);
  });

  it('keeps its fence when the task is deleted, so that a late commit fails', async () => {
    const app = await store.boot({ options: { worker: false } });
    const [rescued, cancelled] = (await enqueueAll(app, 'writeRecord', 2)) as [string, string];
    const frozen = await createManualWorker(app, store);
    const claimed = await frozen.claim('writeRecord', 2);
    await app.tasks.cancel(cancelled);
    await store.boot({ options: { retention: 0 }, handlers: { writeRecord } });
    await waitUntil(async () => (await getStore(app).requests.find({ ids: [rescued, cancelled] })).length === 0);

    for (const task of claimed) expect(await frozen.begin(task, 'REPEATABLE READ').writeAndCommit('late')).toBe(false);
    expect(await store.readLedger()).toEqual(['0']);
  });

  it('needs no fence once the claim is too old to commit', async () => {
    const app = await store.boot({ options: { worker: false } });
    await app.tasks.enqueue('writeRecord');
    const frozen = await createManualWorker(app, store);
    const [task] = await frozen.claim('writeRecord');

    expect(await frozen.begin(task!).writeAndCommit('late', task!.claimedAt - 1_000)).toBe(false);
    expect(await store.readLedger()).toEqual([]);
  });

  it('runs a task in isolation after two crashes', async () => {
    const app = await store.boot({ options: { worker: false } });
    const poisonCandidateIds = await enqueueAll(app, 'poisonCandidate', 3);
    await simulateCrash(app, 'poisonCandidate');
    await simulateCrash(app, 'poisonCandidate');
    const others = await enqueueAll(app, 'other', 100);
    const running = new Set<any>();
    const concurrentTaskCounts: number[] = [];
    const run = async (_: unknown, task: any) => {
      running.add(task);
      await sleep(5);
      if ([...running].some(({ type }) => type === 'poisonCandidate')) concurrentTaskCounts.push(running.size - 1);
      running.delete(task);
    };
    await store.boot({ handlers: { poisonCandidate: run, other: run } });

    await waitUntil(async () => (await countByStatus(app, [...poisonCandidateIds, ...others], 'COMPLETED')) === 103);
    expect(concurrentTaskCounts).toEqual([0, 0, 0]);
  });

  it('distributes slow tasks among the workers after two crashes', async () => {
    const app = await store.boot({ options: { worker: false } });
    const ids = await enqueueAll(app, 'slow', 6);
    await simulateCrash(app, 'slow');
    await simulateCrash(app, 'slow');
    const first = Promise.withResolvers<void>();
    const second = Promise.withResolvers<void>();
    const done = Promise.withResolvers<void>();
    await store.boot({ handlers: { slow: () => (first.resolve(), done.promise) } });
    await first.promise;
    await store.boot({ handlers: { slow: () => (second.resolve(), done.promise) } });
    await second.promise;
    done.resolve();

    await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 6);
    expect(await getAttempts(app, ids[5]!)).toHaveLength(3);
  });

  it.each(['snoozes', 'fails'])('ends the isolation of a task that %s without killing its worker', async (how) => {
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue('poll');
    await simulateCrash(app, 'poll');
    await simulateCrash(app, 'poll');
    const polling = Promise.withResolvers<void>();
    const otherTaskRan = Promise.withResolvers<void>();
    let calls = 0;
    const poll = (_: unknown, task: any) => {
      if (++calls === 1) throw how === 'snoozes' ? task.snooze(1) : new Error('not yet');
      polling.resolve();
      return otherTaskRan.promise;
    };
    await store.boot({ handlers: { poll: [{ retries: 1, backoff: 1 }, poll], other: () => otherTaskRan.resolve() } });
    await polling.promise;
    await app.tasks.enqueue('other');

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED' });
  });
});

describeStores('the tick', (store) => {
  it('continues after it failed once', async () => {
    const app = await store.boot({ options: { worker: false } });
    const worker = await store.boot({ options: { notify: false }, handlers: { writeEntry: () => 'ran' } });
    const [outages, recovered] = [collectEvents(worker, 'outage'), worker.waitForEvent('recovered')];
    jest.spyOn(getStore(worker).maintenance, 'promoteDueTasks').mockRejectedValueOnce(new Error('once'));
    await recovered;
    const { id } = await app.tasks.enqueue('writeEntry', null, { delay: 10 });

    expect(await app.tasks.waitFor(id)).toMatchObject({ result: 'ran' });
    expect(outages).toHaveLength(1);
  });

  it('continues after the event loop was blocked for several ticks', async () => {
    const app = await store.boot({ options: { worker: false } });
    const block = () => blockEventLoop(2_500);
    await store.boot({ options: { notify: false }, handlers: { block, writeEntry: () => 'ran' } });
    await app.tasks.waitFor((await app.tasks.enqueue('block')).id);

    for (let round = 0; round < 2; round++) {
      expect(await app.tasks.waitFor((await app.tasks.enqueue('writeEntry')).id)).toMatchObject({ result: 'ran' });
    }
  });
});
