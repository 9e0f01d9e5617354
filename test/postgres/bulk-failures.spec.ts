import { expect, it, jest } from '@jest/globals';
import { bootWithoutWorker } from '../support/admin-app.ts';
import { getDateIn, HOUR } from '../support/time.ts';
import { getIds, range, getStatuses } from '../support/tasks.ts';
import { getAttempts, getStore } from '../support/faults.ts';
import { describePostgres } from '../support/queue-app.ts';

const formatMessage = (n: number, attempt: number) => `task ${n}, attempt ${attempt}: "quoted" \\ {a,b}\nnext line é😀`;

describePostgres('many failures at once', (store) => {
  /** Enqueues 50 tasks that fail. `usedBulk` returns whether the bulk statement was sent. */
  async function bootFailing(createError: (n: number, attempt: number) => Error, retries = 0) {
    const app = await bootWithoutWorker(store, {
      fails: [{ retries, backoff: '1m' }, (n, task) => Promise.reject(createError(n, task.attempt))],
      child() {},
    });
    const queryRows = jest.spyOn((getStore(app) as any).db.pool, 'queryRows');
    const enqueued = await app.tasks.enqueueMany(range(50).map((payload) => ({ type: 'fails', payload })));
    const usedBulk = () => queryRows.mock.calls.some(([text]) => String(text).includes('.fail_tasks_'));
    return { app, ids: getIds(enqueued), usedBulk };
  }

  it.each([0, 1])('each keep their own message, stack and attempts, with %d retries', async (retries) => {
    const createError = (n: number, attempt: number) =>
      Object.assign(new Error(formatMessage(n, attempt)), { stack: `Error\n    at frame${n}.${attempt} (app.ts:1:1)` });
    const { app, ids, usedBulk } = await bootFailing(createError, retries);
    await app.execution.runDue();
    await app.execution.runDue({ until: getDateIn(HOUR) });

    expect(usedBulk()).toBe(true);
    for (const [n, id] of ids.entries()) {
      expect(await app.tasks.get(id)).toMatchObject({
        status: 'ERROR',
        payload: n,
        errorMessage: formatMessage(n, retries + 1),
        retryCount: retries,
      });
      expect(await getAttempts(app, id)).toMatchObject(
        range(retries + 1).map((index) => ({
          outcome: 'failed',
          error: formatMessage(n, index + 1),
          stack: expect.stringContaining(`frame${n}.${index + 1} `),
        })),
      );
    }
  });

  it('are settled though their messages contain characters that jsonb rejects', async () => {
    const { app, ids, usedBulk } = await bootFailing((n) => new Error(`task ${n} \0 \ud83d`));
    await app.execution.runDue();

    expect(usedBulk()).toBe(true);
    for (const [n, id] of ids.entries()) {
      expect(await app.tasks.get(id)).toMatchObject({ errorMessage: expect.stringContaining(`task ${n} `) });
    }
  });

  it('cancel the dependents of one of them, except one with onDependencyFailure run', async () => {
    const { app, ids, usedBulk } = await bootFailing((n) => new Error(formatMessage(n, 1)));
    const pendingParent = await app.tasks.enqueue('child', null, { delay: '1d' });
    const children = await app.tasks.enqueueMany([
      { type: 'child', after: ids[20] },
      { type: 'child', after: [ids[30]!, pendingParent.id] },
      { type: 'child', after: ids[40], onDependencyFailure: 'run' },
    ]);
    await app.execution.runDue();

    expect(usedBulk()).toBe(true);
    expect(await getStatuses(app, children)).toEqual(['CANCELLED', 'CANCELLED', 'COMPLETED']);
  });
});
