import { expect, it } from '@jest/globals';
import { waitForAbort, getDateInHours, getRejection, waitUntil } from '../support/expectations.ts';
import { collectEvents, countByStatus } from '../support/faults.ts';
import { getIds, range } from '../support/tasks.ts';
import { describeStores } from '../support/queue-app.ts';

const NO_WORKER = { options: { worker: false } };

describeStores('cancel and reschedule', (store) => {
  const writeEntry = (entry, task) => store.write(task, entry);

  /** Starts a task that has written to the ledger, and whose handler returns on `finish` or when it is aborted. */
  async function startRunningTask() {
    const wrote = Promise.withResolvers<void>();
    const finish = Promise.withResolvers<void>();
    const stopped = Promise.withResolvers<any>();
    const worker = await store.boot({
      handlers: {
        writeRecord: [
          { retries: 3, backoff: 0, onError: 'writeEntry' },
          async (_, task) => {
            await store.write(task, 'written');
            wrote.resolve();
            await Promise.race([finish.promise, waitForAbort(task.signal).then(stopped.resolve)]);
          },
        ],
        writeEntry,
      },
    });
    const other = await store.boot(NO_WORKER);
    const { id } = await other.tasks.enqueue('writeRecord');
    await wrote.promise;
    return { id, worker, other, finish, stopped };
  }

  it('cancels pending tasks by id, key and ref, and no others', async () => {
    const { tasks, execution } = await store.boot({ ...NO_WORKER, handlers: { a: writeEntry, b: writeEntry } });
    const ref = { table: 'order', id: 7 };
    const [first] = await tasks.enqueueMany([
      { type: 'a', payload: 'by id' },
      { type: 'a', payload: 'by key', uniqueKey: 5 },
      { type: 'b', payload: 'same key, other type', uniqueKey: 5 },
      { type: 'a', payload: 'by ref', ref },
      { type: 'b', payload: 'by ref, later', ref, delay: '1h' },
      { type: 'a', payload: 'other row', ref: { table: 'order', id: 8 } },
    ]);

    expect(await tasks.cancel(first!.id)).toEqual({ cancelled: 1 });
    expect(await tasks.cancel(first!.id)).toEqual({ cancelled: 0 });
    expect(await tasks.cancel({ type: 'a', uniqueKey: '5' })).toEqual({ cancelled: 1 });
    expect(await tasks.cancel({ ref })).toEqual({ cancelled: 2 });
    await execution.runDue({ until: getDateInHours(2) });
    expect((await store.readLedger()).sort()).toEqual(['other row', 'same key, other type']);
    expect(await tasks.get(first!.id)).toMatchObject({ status: 'CANCELLED', finishedAt: expect.any(Date) });
    expect(await tasks.enqueue('a', 'again', { uniqueKey: 5 })).toMatchObject({ created: true });
  });

  it.each(['no transaction', 'a transaction', 'a running worker'])(
    'emits cancelled once for each dependent that it cascades to, with %s',
    async (setting) => {
      const app = await store.boot({ options: { worker: setting === 'a running worker' }, handlers: { writeEntry } });
      const enqueueAfter = async (after: string[], options = {}) =>
        (await app.tasks.enqueue('unhandled', null, { after, ...options })).id;
      const [root, unrelated] = [await enqueueAfter([]), await enqueueAfter([])];
      const [left, right] = [await enqueueAfter([root]), await enqueueAfter([root, unrelated])];
      const join = await enqueueAfter([left, right]);
      const leaves = getIds(await app.tasks.enqueueMany(range(600).map(() => ({ type: 'unhandled', after: join }))));
      const runsOnFailure = await enqueueAfter([join], { onDependencyFailure: 'run' });
      const expectedIds = [root, left, right, join, ...leaves];
      const events = collectEvents(app, 'cancelled');

      const result = await (setting === 'a transaction'
        ? app.transaction((transactionOptions) => app.tasks.cancel(root, transactionOptions))
        : app.tasks.cancel(root));
      await waitUntil(() => events.length >= expectedIds.length);
      await app.execution.runDue();

      expect(result).toEqual({ cancelled: 1 });
      expect(getIds(events).sort()).toEqual(expectedIds.toSorted());
      expect(await countByStatus(app, expectedIds, 'CANCELLED')).toBe(expectedIds.length);
      expect(await countByStatus(app, [unrelated, runsOnFailure], 'PENDING')).toBe(2);
    },
  );

  it('emits cancelled for a task that is enqueued after a cancelled one', async () => {
    const app = await store.boot({ handlers: { writeEntry } });
    const parent = await app.tasks.enqueue('unhandled');
    await app.tasks.cancel(parent.id);
    const cancelled = app.waitForEvent('cancelled');
    const { id } = await app.tasks.enqueue('unhandled', null, { after: parent.id });

    expect(await cancelled).toEqual({ id });
  });

  it("follows the caller's transaction for a pending task", async () => {
    const { tasks, transaction } = await store.boot(NO_WORKER);
    const { id } = await tasks.enqueue('t', null, { runAt: '2040-01-01T00:00Z' });
    await getRejection(
      transaction(async (transactionOptions) => {
        await tasks.reschedule(id, '2041-01-01T00:00Z', transactionOptions);
        await tasks.cancel(id, transactionOptions);
        throw new Error('declined');
      }),
    );
    expect(await tasks.get(id)).toMatchObject({ status: 'PENDING', runAt: new Date('2040-01-01T00:00Z') });

    await transaction(async (transactionOptions) => {
      const fresh = await tasks.enqueue('t', null, transactionOptions);
      expect(await tasks.cancel(fresh.id, transactionOptions)).toEqual({ cancelled: 1 });
      await tasks.cancel(id, transactionOptions);
    });
    expect(await tasks.get(id)).toMatchObject({ status: 'CANCELLED' });
  });

  it("aborts another instance's running task, with no retry and no onError", async () => {
    const { id, worker, other, stopped } = await startRunningTask();

    expect(await other.tasks.cancel(id)).toEqual({ cancelled: 1 });
    expect(await stopped.promise).toMatchObject({ code: 'ATTEMPT_ENDED' });
    await worker.execution.runDue();
    expect(await other.tasks.get(id)).toMatchObject({ status: 'CANCELLED', retryCount: 0 });
    expect(await store.readLedger()).toEqual([]);
  });

  it("rolls a running task back when the caller's transaction commits, though its handler returned first", async () => {
    const { id, worker, other, finish } = await startRunningTask();
    await other.transaction(async (transactionOptions) => {
      expect(await other.tasks.cancel(id, transactionOptions)).toEqual({ cancelled: 1 });
      finish.resolve();
      await other.tasks.get(id, transactionOptions);
    });
    await worker.execution.runDue();

    expect(await other.tasks.get(id)).toMatchObject({ status: 'CANCELLED' });
    expect(await store.readLedger()).toEqual([]);
  });

  it("lets a running task commit once when the caller's transaction rolls back", async () => {
    const { id, other, finish } = await startRunningTask();
    await getRejection(
      other.transaction(async (transactionOptions) => {
        await other.tasks.cancel(id, transactionOptions);
        finish.resolve();
        await other.tasks.get(id, transactionOptions);
        throw new Error('declined');
      }),
    );

    expect(await other.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED', retryCount: 0 });
    expect(await store.readLedger()).toEqual(['written']);
  });

  it('counts exactly the tasks that did not commit, when it races the worker', async () => {
    const { tasks } = await store.boot({ handlers: { writeEntry } });
    const raceResults = await Promise.all(
      Array.from({ length: 6 }, async (_, caller) => {
        const results: Array<{ entry: string; cancelled: number; status: string }> = [];
        for (let n = 0; n < 8; n++) {
          const entry = `${caller}.${n}`;
          const { id } = await tasks.enqueue('writeEntry', entry);
          for (let readCount = 0; readCount < n; readCount++) await tasks.get(id);
          results.push({ entry, ...(await tasks.cancel(id)), status: (await tasks.waitFor(id)).status });
        }
        return results;
      }),
    );

    for (const { cancelled, status } of raceResults.flat()) expect(status).toBe(cancelled ? 'CANCELLED' : 'COMPLETED');
    const committed = raceResults.flat().filter(({ cancelled }) => !cancelled);
    expect((await store.readLedger()).sort()).toEqual(committed.map(({ entry }) => entry));
  });

  it("excludes the handler's own task from a cancel by ref", async () => {
    const ref = { table: 'order', id: 7 };
    const { tasks } = await store.boot({ handlers: { pay: () => tasks.cancel({ ref }) } });
    const reminder = await tasks.enqueue('remind', null, { ref, delay: '1d' });
    const { id } = await tasks.enqueue('pay', null, { ref });

    expect(await tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED', result: { cancelled: 1 } });
    expect(await tasks.get(reminder.id)).toMatchObject({ status: 'CANCELLED' });
  });

  it('reschedules a pending task to a later or an earlier time', async () => {
    const { tasks, execution } = await store.boot({ ...NO_WORKER, handlers: { writeEntry } });
    const [later, sooner] = await tasks.enqueueMany([
      { type: 'writeEntry', payload: 'later' },
      { type: 'writeEntry', payload: 'sooner', delay: '40d' },
    ]);
    await tasks.reschedule(later!.id, { local: '2040-01-13 09:00', timeZone: 'Asia/Seoul' });
    await tasks.reschedule(sooner!.id, getDateInHours(-1));
    await execution.runDue();

    expect(await store.readLedger()).toEqual(['sooner']);
    expect(await tasks.get(later!.id)).toMatchObject({ status: 'PENDING', runAt: new Date('2040-01-13T00:00Z') });
  });

  it('does not reschedule a running or finished task', async () => {
    const { id, other, finish } = await startRunningTask();
    const createWrongStateError = (status) => ({ code: 'WRONG_STATE', message: expect.stringContaining(status) });

    await expect(other.tasks.reschedule(id, getDateInHours(1))).rejects.toMatchObject(
      createWrongStateError('PROCESSING'),
    );
    finish.resolve();
    await other.tasks.waitFor(id);
    await expect(other.tasks.reschedule(id, getDateInHours(1))).rejects.toMatchObject(
      createWrongStateError('COMPLETED'),
    );
    expect(await other.tasks.cancel(id)).toEqual({ cancelled: 0 });
  });
});
