import { expect, it } from '@jest/globals';
import { NonRetryableError, RetryAfterError } from 'nestjs-task-queue';
import { waitForAbort, getDateInHours, getRejection, waitForever } from '../support/expectations.ts';
import { type AppSetup, describeStores } from '../support/queue-app.ts';

const fail = () => Promise.reject(new Error('declined'));

describeStores('a failing handler', (store) => {
  /** Runs one task of each type through all its retries. */
  async function runEachType(handlers: NonNullable<AppSetup['handlers']>, options = {}, defaults = {}) {
    const { tasks, execution } = await store.boot({ options: { worker: false, defaults }, handlers });
    const types = Object.keys(handlers);
    const delays = Object.fromEntries(types.map((type) => [type, [] as number[]]));
    execution.on('retrying', ({ type, delayMs }) => delays[type]!.push(delayMs));
    const enqueued = await tasks.enqueueMany(types.map((type) => ({ type, ...options })));
    await execution.runDue({ until: getDateInHours(24) });
    return { delays, finished: await Promise.all(enqueued.map(({ id }) => tasks.get(id))) };
  }

  it('is not retried by default', async () => {
    const { finished } = await runEachType({ t: fail });
    expect(finished).toMatchObject([{ status: 'ERROR', retryCount: 0, errorMessage: 'declined' }]);
  });

  it("takes retries from the enqueue, then the handler, then the module's defaults", async () => {
    const handlers: AppSetup['handlers'] = { own: [{ retries: 1 }, fail], inherited: fail };
    const getRetryCounts = async (options) =>
      (await runEachType(handlers, options, { retries: 3 })).finished.map((task) => task!.retryCount);

    expect(await getRetryCounts({})).toEqual([1, 3]);
    expect(await getRetryCounts({ retries: 0 })).toEqual([0, 0]);
  });

  it('is delayed by its backoff', async () => {
    const { delays } = await runEachType({
      fixed: [{ retries: 2, backoff: '5s' }, fail],
      computed: [{ retries: 3, backoff: (attempt) => `${attempt}m` }, fail],
      capped: [{ retries: 3, backoff: { initial: '1m', max: '90s' } }, fail],
      standard: [{ retries: 2 }, fail],
      broken: [{ retries: 1, backoff: () => NaN }, fail],
      retryAfter: [{ retries: 1, backoff: 1 }, () => Promise.reject(new RetryAfterError('2h'))],
    });

    expect(delays).toMatchObject({
      fixed: [5_000, 5_000],
      computed: [60_000, 120_000, 180_000],
      retryAfter: [7_200_000],
    });
    expect(delays.capped!.slice(1)).toEqual([90_000, 90_000]);
    expect([...delays.standard!, ...delays.broken!].map((ms) => Math.round(ms / 2_000))).toEqual([1, 2, 1]);
  });

  it('is PENDING with its error between attempts, and clears the error when it completes', async () => {
    const seen: unknown[] = [];
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: {
        async t(_, task) {
          seen.push([task.attempt, task.maxAttempts, task.idempotencyKey]);
          await store.write(task, `attempt ${task.attempt}`);
          if (task.attempt === 1) throw new RetryAfterError('1h', 'rate limited');
        },
      },
    });
    const { id } = await tasks.enqueue('t', null, { retries: 4 });
    await execution.runDue({ until: getDateInHours(0.9) });
    expect(await tasks.get(id)).toMatchObject({ status: 'PENDING', retryCount: 1, errorMessage: 'rate limited' });
    await execution.runDue({ until: getDateInHours(1.1) });

    expect(await tasks.get(id)).toMatchObject({ status: 'COMPLETED', retryCount: 1, errorMessage: null });
    const key = (seen[0] as string[])[2];
    expect(seen).toEqual([1, 2].map((attempt) => [attempt, 5, key]));
    expect(await store.readLedger()).toEqual(['attempt 2']);
  });

  it('skips its retries for a NonRetryableError, or a result that JSON cannot represent', async () => {
    class CardDeclined extends NonRetryableError {}
    const { finished } = await runEachType(
      {
        declined: () => Promise.reject(new CardDeclined('stolen card')),
        unstorable: (_, task) => store.write(task, 'undone').then(() => ({ total: 1n })),
      },
      { retries: 5 },
    );

    expect(finished).toMatchObject([
      { status: 'ERROR', retryCount: 0, errorMessage: 'stolen card' },
      { status: 'ERROR', retryCount: 0, errorMessage: expect.stringMatching(/^result.total is a BigInt/) },
    ]);
    expect(await store.readLedger()).toEqual([]);
  });

  it('snoozes without committing or using a retry', async () => {
    let calls = 0;
    const { finished } = await runEachType({
      async t(_, task) {
        await store.write(task, `call ${++calls}, attempt ${task.attempt}`);
        if (calls < 3) throw task.snooze('5h');
      },
    });

    expect(finished).toMatchObject([{ status: 'COMPLETED', retryCount: 0 }]);
    expect(await store.readLedger()).toEqual(['call 3, attempt 1']);
  });

  it('is aborted at its timeout, and cannot write afterwards', async () => {
    const retried = Promise.withResolvers<void>();
    const late = Promise.withResolvers<{ reason: unknown; write: unknown }>();
    const { tasks } = await store.boot({
      handlers: {
        t: [
          { timeout: '1s', retries: 1, backoff: 0 },
          async (_, task) => {
            await store.write(task, `attempt ${task.attempt}`);
            if (task.attempt === 2) return retried.resolve();
            const reason = await waitForAbort(task.signal);
            await retried.promise;
            late.resolve({ reason, write: await getRejection(store.write(task, 'late')) });
          },
        ],
      },
    });

    expect(await tasks.waitFor((await tasks.enqueue('t')).id)).toMatchObject({ status: 'COMPLETED', retryCount: 1 });
    expect(await late.promise).toMatchObject({
      reason: { code: 'TASK_TIMEOUT' },
      write: { message: expect.any(String) },
    });
    expect(await store.readLedger()).toEqual(['attempt 2']);
  });

  it('ends in ERROR when it never returns, and frees its slot', async () => {
    const { tasks } = await store.boot({
      options: { concurrency: 1 },
      handlers: { hang: [{ timeout: 50 }, () => waitForever()], next() {} },
    });
    const enqueued = await tasks.enqueueMany([{ type: 'hang', priority: 1 }, { type: 'next' }]);

    expect(await Promise.all(enqueued.map(({ id }) => tasks.waitFor(id)))).toMatchObject([
      { status: 'ERROR', errorMessage: expect.stringMatching(/timed out after 50 ms. Raise its timeout/) },
      { status: 'COMPLETED' },
    ]);
  });

  it('enqueues onError once, with the final ERROR', async () => {
    const reports: unknown[] = [];
    const { tasks, execution } = await store.boot({
      options: { worker: false, defaults: { onError: 'report' } },
      handlers: {
        t: [{ retries: 2, backoff: 0 }, fail],
        async report({ taskId }, { ref }) {
          reports.push({ ref, failed: await tasks.get(taskId) });
          throw new Error('the report fails too');
        },
      },
    });
    const ref = { table: 'order', id: '7' };
    const { id } = await tasks.enqueue('t', null, { ref });
    await execution.runDue();

    expect(reports).toMatchObject([{ ref, failed: { id, status: 'ERROR', retryCount: 2 } }]);
  });

  it('keeps its writes with transactional: false', async () => {
    const { tasks, execution } = await store.boot({
      options: { worker: false },
      handlers: {
        t: [{ transactional: false }, () => tasks.enqueue('writeEntry', 'kept').then(fail)],
        writeEntry: (entry, task) => store.write(task, entry),
      },
    });
    const { id } = await tasks.enqueue('t');
    await execution.runDue();

    expect(await tasks.get(id)).toMatchObject({ status: 'ERROR' });
    expect(await store.readLedger()).toEqual(['kept']);
  });
});
