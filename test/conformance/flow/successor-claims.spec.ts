import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it, jest } from '@jest/globals';
import { getOutcomes, useFaults, NO_TICK, getStore } from '../../support/faults.ts';
import { describePostgres } from '../../support/queue-app.ts';
import { createBacklog, createStepRecorder } from './step-recorder.ts';
import { bootWithAdmin, bootWithoutWorker } from '../../support/admin-app.ts';
import { waitForTasks, getIds, range, getStatuses } from '../../support/tasks.ts';

describePostgres('the claim of the next task of an ordered group', (store) => {
  const faults = useFaults(store);

  it('needs few candidate queries, and emits each end before the next start', async () => {
    const app = await bootWithoutWorker(store, createStepRecorder().handlers);
    const ids = getIds(await app.tasks.enqueueMany(createBacklog(['a'], 100)));
    const query = jest.spyOn(getStore(app).worker, 'queryCandidates');
    const events: string[] = [];
    const names = ['claimed', 'started', 'completed'] as const;
    for (const name of names) app.execution.on(name, ({ id }) => events.push(`${name} ${id}`));
    await app.execution.runDue();

    expect(events).toEqual(ids.flatMap((id) => names.map((name) => `${name} ${id}`)));
    expect(query.mock.calls.length).toBeLessThan(25);
  });

  it('keeps payloads and results of any size intact', async () => {
    const app = await bootWithoutWorker(store, { echo: [{ ordered: true }, (text: string) => text] });
    const texts = range(30).map((n) => `${n}\t\n"é`.repeat([1, 1_000, 30_000][n % 3]!));
    const enqueued = await app.tasks.enqueueMany(texts.map((payload, n) => ({ type: 'echo', payload, group: n % 2 })));
    await app.execution.runDue();

    expect((await waitForTasks(app, enqueued)).map(({ result }) => result)).toEqual(texts);
  });

  it.each(['before', 'after', 'reply'] as const)(
    'commits each task once when its connection drops (%s)',
    async (moment) => {
      const { app, proxy, boot } = await faults.startProxy();
      const enqueued = await app.tasks.enqueueMany(createBacklog(['a', 'b'], 20));
      let disconnected: Promise<void> | undefined;
      const { seen, tracker, handlers } = createStepRecorder((n, task) => {
        // By now the statement is prepared, so the dropped reply is that of its commit.
        if (n === 8) disconnected ??= proxy.disconnectOn('.claim_if_version_', moment);
        return store.write(task, `${task.group} ${n}`);
      });
      await boot({ handlers });
      await waitForTasks(app, enqueued);
      await disconnected;

      expect(seen).toEqual({ a: range(20), b: range(20) });
      expect(tracker.peaks).toEqual({ a: 1, b: 1 });
      expect(await store.readLedger()).toHaveLength(40);
      for (const { id } of enqueued) expect(await getOutcomes(app, id)).toEqual(['completed']);
    },
  );

  it.each([
    ['a plain type', {}],
    ['another ordered type', { ordered: true }],
  ])('does not starve %s', async (_, options) => {
    const reached = Promise.withResolvers<void>();
    const release = Promise.withResolvers<void>();
    const { seen, handlers } = createStepRecorder((n) => n === 20 && (reached.resolve(), release.promise));
    const other: [object, () => number] = [options, () => seen.a!.length];
    const app = await bootWithAdmin(store, { ...handlers, other }, { options: { concurrency: 1, cron: NO_TICK } });
    await app.tasks.enqueueMany(createBacklog(['a'], 200));
    await reached.promise;
    const urgent = await app.tasks.enqueue('other', null, { priority: 5 });
    release.resolve();

    expect((await app.tasks.waitFor(urgent.id)).result).toBeLessThan(30);
  });

  it.each([1, 30])('keeps the priority of task %d of a list against other types', async (urgent) => {
    const order: Array<number | string> = [];
    const app = await bootWithoutWorker(
      store,
      {
        step: [
          { ordered: true },
          async (n: number) => {
            order.push(n);
            if (n === urgent - 1) await app.tasks.enqueueMany([1, 2, 3].map(() => ({ type: 'other', priority: 1 })));
          },
        ],
        other: () => sleep(60).then(() => order.push('other')),
      },
      { concurrency: 1 },
    );
    await app.tasks.enqueueMany(
      createBacklog(['a']).map((task) => ({ ...task, priority: task.payload === urgent ? 2 : 0 })),
    );
    await app.execution.runDue();

    // A task of the other type may take the slot while the previous step is being settled.
    expect(order.indexOf(urgent)).toBeLessThan(order.lastIndexOf('other'));
    expect(order.indexOf(urgent + 1)).toBeGreaterThan(order.lastIndexOf('other'));
  });

  it('leaves no task claimed when it overlaps a shutdown', async () => {
    const app = await bootWithoutWorker(store);
    const sent = Promise.withResolvers<void>();
    const closing = Promise.withResolvers<void>();
    const worker = await bootWithAdmin(store, createStepRecorder().handlers);
    const successors = getStore(worker).optimizations!.successors!;
    const claimSuccessors = successors.claimSuccessors.bind(successors);
    jest.spyOn(successors, 'claimSuccessors').mockImplementation(async (...request) => {
      const tasks = await claimSuccessors(...request);
      await (sent.resolve(), closing.promise);
      return tasks;
    });
    const enqueued = await worker.tasks.enqueueMany(createBacklog(['a', 'b'], 100));
    await sent.promise;
    await Promise.all([worker.close(), sleep(100).then(() => closing.resolve())]);

    expect(new Set(await getStatuses(app, enqueued))).toEqual(new Set(['COMPLETED', 'PENDING']));
  });
});
