import { afterEach, expect, it } from '@jest/globals';
import pg from 'pg';
import { waitUntil } from '../support/expectations.ts';
import { describePostgres } from '../support/queue-app.ts';

describePostgres('an enqueue that overlaps another transaction', (store) => {
  let client: pg.Client;
  afterEach(() => client.end());

  async function begin(sql: string) {
    client = new pg.Client(store.url).on('error', () => {});
    await client.connect();
    await client.query(sql);
  }

  it('from SQL does not miss a uniqueFor that began after its snapshot', async () => {
    const app = await store.boot({ options: { worker: false }, handlers: { echo: () => {} } });
    await begin('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
    const { id } = await app.tasks.enqueue('echo', null, { uniqueKey: 'held', uniqueFor: '1h' });
    await app.execution.runDue();
    const enqueue = async (key: string) =>
      (await client.query("SELECT task_queue.enqueue('echo', unique_key => $1) AS id", [key])).rows[0].id;

    await expect(enqueue('held')).rejects.toMatchObject({ code: '40001' });
    await client.query('ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ');
    expect(await enqueue('held')).toBe(id);
    const other = await enqueue('free');
    await client.query('COMMIT');
    expect(await store.query('SELECT id FROM task_queue.task')).toEqual([{ id: other }]);
    expect(await store.query('SELECT key FROM task_queue.unique_key_retention')).toEqual([{ key: 'held' }]);
  });

  it('accepts a dependency that is concurrently moved back from history', async () => {
    const app = await store.boot({ options: { worker: false } });
    const parent = await app.tasks.enqueue('echo');
    await app.tasks.cancel(parent.id);
    // This statement simulates an admin's retry.
    await begin(`BEGIN; WITH moved AS (DELETE FROM task_queue.history RETURNING *)
      INSERT INTO task_queue.task (id, run_at, created_at, priority, claim, state, grouped, type, payload)
      SELECT id, run_at, created_at, priority, claim, 'ready', false, type, payload FROM moved`);
    const child = app.tasks.enqueue('echo', null, { after: parent.id });
    const waiting = `SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`;
    await waitUntil(async () => (await store.query(waiting)).length > 0);
    await client.query('COMMIT');

    expect(await child).toMatchObject({ created: true });
  });
});
