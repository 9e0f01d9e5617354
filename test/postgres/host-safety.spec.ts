import { expect, it } from '@jest/globals';
import pg from 'pg';
import { waitUntil } from '../support/expectations.ts';
import { describePostgres } from '../support/queue-app.ts';
import { COMPLETED, createTaskRunner, type Work } from './ledger-app.ts';

const BLOCKED_QUERY = 'SELECT pg_advisory_xact_lock_shared(1)';

describePostgres('workers that are saturated by slow database handlers', (store) => {
  const queryOnce: Work = ({ dataSource }) => dataSource.query(BLOCKED_QUERY);
  const queryInParallel: Work = (...args) => Promise.all([1, 2, 3, 4].map(() => queryOnce(...args)));
  const queryInTwoTransactions: Work = (service, ...rest) =>
    service.dataSource.transaction(() => service.dataSource.transaction(async () => queryOnce(service, ...rest)));
  const queryOutside: Work = async (service, task, app) => {
    await service.entries.count();
    await task.outsideTransaction(async () => queryInParallel(service, task, app));
  };
  const queryAfterCommit: Work = (service, task, app) => task.afterCommit(() => queryInParallel(service, task, app));
  const queryInOneTransaction: Work = (service, ...rest) =>
    service.dataSource.transaction(async () => queryOnce(service, ...rest));

  it.each<[string, boolean, Work, number]>([
    ['one statement', true, queryOnce, 8],
    ['parallel statements', true, queryInParallel, 8],
    ['outsideTransaction', true, queryOutside, 1],
    ['afterCommit', true, queryAfterCommit, 8],
    ['one statement, not transactional', false, queryOnce, 8],
    ['parallel statements, not transactional', false, queryInParallel, 8],
    ['a statement beside a transaction, not transactional', false, queryInOneTransaction, 1],
  ])('leave the app a connection: %s', async (_, transactional, work, blockedCount) => {
    const run = await createTaskRunner(store, {}, { transactional });
    const { dataSource } = run.app.service;
    const pool: pg.Pool = (dataSource.driver as any).master;
    const blocker = new pg.Client(store.url);
    await blocker.connect();
    await blocker.query('SELECT pg_advisory_lock(1)');
    const finished = Promise.all(Array.from({ length: 30 }, () => run(work)));
    try {
      const waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'";
      await waitUntil(async () => (await store.query(waiting)).length >= blockedCount);

      expect(pool.waitingCount).toBe(0);
      expect(pool.totalCount - pool.idleCount).toBeLessThan(10);
      await dataSource.transaction((manager) => run.app.tasks.enqueue('other', null, { manager }));
    } finally {
      await blocker.end();
    }
    expect(await finished).toMatchObject(Array(30).fill(COMPLETED));
    await waitUntil(() => pool.idleCount === pool.totalCount);
  });

  it('do not deadlock when each handler without a transaction needs three connections at once', async () => {
    const run = await createTaskRunner(store, {}, { transactional: false });
    const finished = await Promise.all(Array.from({ length: 30 }, () => run(queryInTwoTransactions)));

    expect(finished).toMatchObject(Array(30).fill(COMPLETED));
  });
});
