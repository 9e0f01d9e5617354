import { afterEach, expect, it } from '@jest/globals';
import pg from 'pg';
import { createCrashedSettlement } from '../../../src/core/retry-policy.ts';
import { waitUntil } from '../../support/expectations.ts';
import { countByStatus, enqueueAll, createManualWorker, getStore, useFaults } from '../../support/faults.ts';
import { describePostgres } from '../../support/queue-app.ts';

describePostgres('the locks of a frozen worker', (store) => {
  const faults = useFaults(store);
  const clients: pg.Client[] = [];
  afterEach(async () => void (await Promise.all(clients.splice(0).map((client) => client.end()))));

  async function begin(sql: string) {
    const client = new pg.Client(store.url).on('error', () => {});
    clients.push(client);
    await client.connect();
    await client.query(`BEGIN; ${sql}`);
    return { commit: () => client.query('COMMIT') };
  }

  const waitForBlockedStatement = (statement: string) =>
    waitUntil(async () => {
      const sql = `SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE $1`;
      return (await store.query(sql, [`%${statement}%`])).length > 0;
    });

  const setSerializableDefault = () =>
    store.query(
      `ALTER DATABASE ${new URL(store.url).pathname.slice(1)} SET default_transaction_isolation = serializable`,
    );

  it('do not block the rerun of its task', async () => {
    await store.query('CREATE TABLE account AS SELECT 0 AS balance');
    const credit = ({ manager }: any) => manager.query('UPDATE account SET balance = balance + 1').then(() => {});
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue('credit');
    const frozen = await createManualWorker(app, store);
    const transaction = frozen.begin((await frozen.claim('credit'))[0]!);
    await credit(transaction);
    await store.boot({ handlers: { credit: (_, task) => credit(task) } });

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED' });
    expect(await transaction.writeAndCommit('late')).toBe(false);
    expect(await store.query('SELECT balance FROM account')).toEqual([{ balance: 1 }]);
  });

  it("delay only their own task's rescue while its COMMIT is slow, and that commit then completes the task", async () => {
    const app = await store.boot({ options: { worker: false } });
    const ids = await enqueueAll(app, 'job', 2);
    const frozen = await createManualWorker(app, store);
    const claimed = await frozen.claim('job', 2);
    const slow = await begin(`INSERT INTO task_queue.outcome VALUES (${ids[0]}, 1, NULL, '"slow"')`);
    const rescue = async () =>
      (
        await getStore(app).worker.settle(
          claimed.map((task) => createCrashedSettlement(task, frozen.id, { onCrash: 'retry' })),
        )
      ).statuses;

    expect(await rescue()).toEqual(['locked', 'applied']);
    await slow.commit();
    expect(await rescue()).toEqual(['committed', 'stale']);
    expect(await app.tasks.get(ids[0]!)).toMatchObject({ status: 'COMPLETED', result: 'slow' });
  });

  // The server commits a claim only after it has sent the response, and these payloads exceed the socket's buffers.
  it.each(['frozen', 'disconnected'])(
    'are released when it is %s while the response to its claim is being sent',
    async (how) => {
      const { app, proxy, boot } = await faults.startProxy();
      const ids = await enqueueAll(app, 'sibling', 2_000, 'x'.repeat(3_990));
      const barrier = await begin('LOCK task_queue.claim_batch');
      const handlers = { sibling: () => {} };
      if (how === 'frozen') {
        const child = await faults.forkWorker({ concurrency: 2_000 });
        await waitForBlockedStatement('.claim_tasks_');
        child.kill('SIGSTOP');
        await barrier.commit();
        await store.boot({ handlers });
      } else {
        // The worker abandons the claim, but the server continues to run it.
        const worker = await boot({ handlers });
        await waitForBlockedStatement('.claim_tasks_');
        const [{ pid }] = await store.query(`SELECT pid FROM pg_locks WHERE NOT granted AND database = (
        SELECT oid FROM pg_database WHERE datname = current_database())`);
        proxy.disconnectAll();
        await worker.waitForEvent('outage');
        await waitUntil(
          async () => (await store.query('SELECT FROM pg_stat_activity WHERE pid = $1', [pid])).length === 0,
        );
        await barrier.commit();
      }

      await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === ids.length);
      expect(await countByStatus(app, ids, 'PROCESSING')).toBe(0);
    },
  );

  it("are released when it froze before the COMMIT that a stricter default isolation adds to the queue's statements", async () => {
    await setSerializableDefault();
    const app = await store.boot({ options: { worker: false } });
    const { id } = await app.tasks.enqueue('sibling', null, { delay: '1h' });
    const child = await faults.forkWorker({ types: ['wait'] });
    await child.waitForMessage('ready');
    // The worker's next tick locks the task in order to promote it.
    const barrier = await begin('LOCK task_queue.task; UPDATE task_queue.task SET run_at = created_at');
    await waitForBlockedStatement('.promote_due_tasks_');
    child.kill('SIGSTOP');
    await barrier.commit();
    await store.boot({ handlers: { sibling: () => {} } });

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED' });
  });
});
