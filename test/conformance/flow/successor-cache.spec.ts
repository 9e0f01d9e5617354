import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, jest } from '@jest/globals';
import { describePostgres, describeStores, type TestStore } from '../../support/queue-app.ts';
import { createBacklog, DEPTH, createStepRecorder } from './step-recorder.ts';
import { bootWithAdmin, bootWithoutWorker } from '../../support/admin-app.ts';
import { waitForTasks, range, getStatuses } from '../../support/tasks.ts';
import { getDateIn, HOUR } from '../../support/time.ts';
import { NO_TICK, getStore } from '../../support/faults.ts';
import { waitUntil } from '../../support/expectations.ts';

/**
 * Starts a worker that has cached the tasks of group `a`, and pauses it in step 5. It gets no notifications from `other`,
 * so only the conditional claim can detect that its cache is stale.
 */
async function pauseInStepFive(
  store: TestStore,
  before: (other: Awaited<ReturnType<typeof bootWithAdmin>>) => unknown = () => {},
) {
  const reached = Promise.withResolvers<void>();
  const release = Promise.withResolvers<void>();
  const { seen, handlers } = createStepRecorder(
    (n, { group }) => group === 'a' && n === 5 && (reached.resolve(), release.promise),
  );
  const other = await bootWithoutWorker(store, {}, { notify: false });
  await before(other);
  const enqueued = await other.tasks.enqueueMany(createBacklog(['a'], 12));
  const app = await bootWithAdmin(store, handlers, { options: { cron: NO_TICK, notify: false } });
  await reached.promise;
  return { app, other, seen, enqueued, release: () => release.resolve() };
}

describeStores('deep backlogs of ordered groups', (store) => {
  it('stay in order through failures and backoffs', async () => {
    const fail = (n: number, task: any) => {
      if (n === 20 || (n % 9 === 4 && task.attempt === 1)) throw new Error('refused');
    };
    const { seen, tracker, handlers } = createStepRecorder(fail, { retries: 1, backoff: 30 });
    const app = await bootWithAdmin(store, handlers);
    await waitForTasks(app, await app.tasks.enqueueMany(createBacklog(['a', 'b', 'c'])));

    const expected = range(DEPTH).filter((n) => n !== 20);
    expect(seen).toEqual({ a: expected, b: expected, c: expected });
    expect(tracker.peaks).toEqual({ a: 1, b: 1, c: 1 });
  });

  it('skip a next task that was cancelled', async () => {
    const { other, seen, enqueued, release } = await pauseInStepFive(store);
    await other.tasks.cancel(enqueued[6]!.id);
    release();
    await waitForTasks(other, enqueued);

    expect(seen.a).toEqual(range(12).filter((n) => n !== 6));
  });

  it('wait for a next task that was rescheduled', async () => {
    const { app, other, seen, enqueued, release } = await pauseInStepFive(store);
    await other.tasks.reschedule(enqueued[6]!.id, getDateIn(HOUR));
    release();
    await waitForTasks(app, [enqueued[5]!]);
    await waitForTasks(app, await app.tasks.enqueueMany(createBacklog(['b'], 5)));
    expect(seen.a).toEqual(range(6));

    await app.tasks.reschedule(enqueued[6]!.id, getDateIn(-1_000));
    await waitForTasks(app, enqueued);
    expect(seen.a).toEqual(range(12));
  });

  it('wait for a next task that an open transaction has deduplicated against, while other groups continue', async () => {
    const reached = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    const { seen, handlers } = createStepRecorder(
      (n, { group }) => group === 'a' && n === 5 && (reached.resolve(), release.promise),
    );
    const app = await bootWithAdmin(store, handlers);
    const keyed = createBacklog(['a'], 12).map((task) => ({ ...task, uniqueKey: `step ${task.payload}` }));
    const enqueued = await app.tasks.enqueueMany(keyed);
    await reached.promise;
    await app.transaction(async (transaction) => {
      await app.tasks.enqueueMany([keyed[6]!], transaction);
      release.resolve();
      await waitForTasks(app, [enqueued[5]!]);
      await waitForTasks(app, await app.tasks.enqueueMany(createBacklog(['b'], 5)));
      expect(seen).toEqual({ a: range(6), b: range(5) });
    });
    await waitForTasks(app, enqueued);

    expect(seen.a).toEqual(range(12));
  });

  it('stop at a pause, and continue in order after it', async () => {
    const { app, other, seen, enqueued, release } = await pauseInStepFive(store);
    await other.admin.pause('step');
    const queryCandidates = jest.spyOn(getStore(app).worker, 'queryCandidates');
    release();
    await waitForTasks(app, [enqueued[5]!]);
    await waitUntil(() => queryCandidates.mock.calls.length > 0);
    expect(await getStatuses(app, enqueued.slice(6))).toEqual(Array(6).fill('PENDING'));

    await app.admin.resume('step');
    await waitForTasks(app, enqueued);
    expect(seen.a).toEqual(range(12));
  });

  it('continue with an earlier task that an admin has retried', async () => {
    let earlier = '';
    const { other, seen, enqueued, release } = await pauseInStepFive(store, async ({ tasks }) => {
      ({ id: earlier } = await tasks.enqueue('step', -1, { group: 'a' }));
      await tasks.cancel(earlier);
    });
    await other.admin.retry(earlier);
    release();
    await waitForTasks(other, [...enqueued, { id: earlier }]);

    expect(seen.a).toEqual([...range(6), -1, ...range(12).slice(6)]);
  });

  it('stay in order when a second worker joins and the first leaves', async () => {
    const groups = ['a', 'b', 'c', 'd'];
    const early = Promise.withResolvers<void>();
    const joined = Promise.withResolvers<void>();
    const late = Promise.withResolvers<void>();
    const { seen, tracker, handlers } = createStepRecorder((n) =>
      n === 5 ? (early.resolve(), joined.promise) : n === 25 && late.resolve(),
    );
    const first = await bootWithAdmin(store, handlers, { options: { shutdownTimeout: '20s' } });
    const enqueued = await first.tasks.enqueueMany(createBacklog(groups));
    await early.promise;
    const second = await bootWithAdmin(store, handlers);
    joined.resolve();
    enqueued.push(...(await second.tasks.enqueueMany(createBacklog(['e']))));
    await late.promise;
    await first.close();
    await waitForTasks(second, enqueued);

    expect(seen).toEqual(Object.fromEntries([...groups, 'e'].map((group) => [group, range(DEPTH)])));
    expect(Math.max(...Object.values(tracker.peaks))).toBe(1);
  });

  it.each([12, 200])(
    'run a lower id that commits late behind %d before whatever is enqueued after it',
    async (depth) => {
      const reached = Promise.withResolvers<void>();
      const release = Promise.withResolvers<void>();
      const { seen, tracker, handlers } = createStepRecorder((n) => n === 5 && (reached.resolve(), release.promise));
      const [app] = await Promise.all([bootWithAdmin(store, handlers), bootWithAdmin(store, handlers)]);
      const enqueued = await app.transaction(async (transaction) => {
        const lower = await app.tasks.enqueue('step', -1, { group: 'a', ...transaction });
        const higher = await app.tasks.enqueueMany(createBacklog(['a'], depth));
        await reached.promise;
        return [lower, ...higher];
      });
      enqueued.push(await app.tasks.enqueue('step', depth, { group: 'a' }));
      release.resolve();
      await waitForTasks(app, enqueued);

      expect(seen.a!.filter((n) => n !== -1)).toEqual(range(depth + 1));
      expect(seen.a!.slice(6, -1)).toContain(-1);
      expect(tracker.peaks).toEqual({ a: 1 });
    },
  );

  it.each([2, 25])('do not starve a new group, at a concurrency of %d', async (concurrency) => {
    const reached = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    let completedCountAtStart = Infinity;
    const { seen, handlers } = createStepRecorder((n, { group }) => {
      if (group === 'new') completedCountAtStart = seen.a!.length;
      return n === 3 && (reached.resolve(), release.promise);
    });
    const app = await bootWithAdmin(store, handlers, { options: { concurrency, cron: NO_TICK } });
    await app.tasks.enqueueMany(createBacklog(['a', 'b'], 200));
    await reached.promise;
    const newGroupTask = await app.tasks.enqueue('step', 0, { group: 'new' });
    release.resolve();
    await waitForTasks(app, [newGroupTask]);

    // Many tasks of each group are cached, and the new group must not wait until they are exhausted.
    expect(completedCountAtStart).toBeLessThan(30);
  });
});

describePostgres('deep backlogs of ordered groups', (store) => {
  it('need far fewer candidate queries than claims', async () => {
    const { seen, handlers } = createStepRecorder();
    const app = await bootWithoutWorker(store, handlers);
    await app.tasks.enqueueMany(createBacklog(['a', 'b', 'c'], 100));
    const queryCandidates = jest.spyOn(getStore(app).worker, 'queryCandidates');
    await app.execution.runDue();

    expect(seen).toEqual({ a: range(100), b: range(100), c: range(100) });
    expect(queryCandidates.mock.calls.length).toBeLessThan(25);
  });

  it('do not use a refill that is older than a retry of earlier tasks', async () => {
    const { seen, handlers } = createStepRecorder();
    const app = await bootWithoutWorker(store, handlers);
    const earlier = await app.tasks.enqueueMany(
      [-4, -3, -2, -1].map((payload) => ({ type: 'step', payload, group: 'a' })),
    );
    for (const { id } of earlier) await app.tasks.cancel(id);
    const enqueued = await app.tasks.enqueueMany(createBacklog(['a'], 12));
    const successors = getStore(app).optimizations!.successors!;
    const listGroups = successors.listGroups.bind(successors);
    // The group waits for a refill after every second task, so only the first refill can advance it past -3.
    jest.spyOn(successors, 'listGroups').mockImplementation(async (...request) => {
      if (seen.a?.includes(-4)) return listGroups(...request);
      await waitForTasks(app, [enqueued[1]!]);
      const groups = await listGroups(...request);
      await app.admin.retryMany({ status: 'CANCELLED' });
      await waitForTasks(app, [earlier[1]!]);
      await sleep(50);
      return groups;
    });
    await app.execution.runDue();

    expect(seen.a).toEqual([0, 1, -4, -3, -2, -1, ...range(12).slice(2)]);
  });

  it.each([
    ['return long after their snapshot', (groups: unknown) => sleep(30, groups)],
    ['fail', () => Promise.reject(new Error('connection lost'))],
  ])('stay in order when refills %s', async (_, injectFault) => {
    const { seen, tracker, handlers } = createStepRecorder();
    const app = await bootWithoutWorker(store, handlers);
    await app.tasks.enqueueMany([...createBacklog(['a', 'b'], 150), ...createBacklog(['c'], 20)]);
    const successors = getStore(app).optimizations!.successors!;
    const listGroups = successors.listGroups.bind(successors);
    const refills = jest
      .spyOn(successors, 'listGroups')
      .mockImplementation(async (...request) => injectFault(await listGroups(...request)) as never);
    await app.execution.runDue();

    expect(refills.mock.calls.length).toBeGreaterThan(1);
    expect(seen).toEqual({ a: range(150), b: range(150), c: range(20) });
    expect(tracker.peaks).toEqual({ a: 1, b: 1, c: 1 });
  });
});
