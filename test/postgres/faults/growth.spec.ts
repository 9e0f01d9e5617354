import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, beforeEach, expect, it } from '@jest/globals';
import pg from 'pg';
import { createCompletedSettlement, createReleaseSettlement } from '../../../src/core/retry-policy.ts';
import { type PostgresServer, startPostgres } from '../../../tools/servers/postgres.ts';
import { waitUntil } from '../../support/expectations.ts';
import { collectEvents, countByStatus, enqueueAll, createManualWorker, getStore } from '../../support/faults.ts';
import { afterFile, queryOnce } from '../../support/index.ts';
import { describePostgres, type QueueApp } from '../../support/queue-app.ts';

const TEST_TIMEOUT_MS = 240_000;
/** The tables that are empty once all tasks have been pruned. */
const TABLES = ['task', 'history', 'outcome', 'claim_batch', 'worker', 'dependency', 'unique_key_retention'];

// These tests use a dedicated server, without autovacuum and with pg_stat_statements to count each statement's blocks.
describePostgres('large and long-lived tables', (store) => {
  let server: PostgresServer;
  let url: string;
  let databaseCount = 0;
  const query = (sql: string) => queryOnce(url, sql);

  beforeAll(async () => {
    server = await startPostgres({
      settings: {
        fsync: 'off',
        full_page_writes: 'off',
        autovacuum: 'off',
        shared_preload_libraries: 'pg_stat_statements',
      },
    });
    afterFile(server.stop);
  });
  beforeEach(async () => {
    await queryOnce(server.url, `CREATE DATABASE growth_${++databaseCount}`);
    url = server.url.replace(/postgres$/, `growth_${databaseCount}`);
    await query('CREATE EXTENSION pg_stat_statements; CREATE TABLE ledger (entry text)');
  });

  const fillTasks = (count: number) =>
    query(`INSERT INTO task_queue.task (run_at, created_at, priority, claim, state, grouped, type, payload)
      SELECT now() + CASE WHEN n % 4 = 0 THEN interval '1 day' ELSE '0' END, now(), 0, 0,
        CASE WHEN n % 4 = 0 THEN 'scheduled' ELSE 'ready' END::task_queue.state, false,
        CASE WHEN n % 4 = 1 THEN 'other' ELSE 'job' END, 'null'
      FROM generate_series(1, ${count}) n`);

  const fillHistory = (count: number) =>
    query(`INSERT INTO task_queue.history (id, run_at, created_at, finished_at, priority, claim, status, type, payload)
      SELECT nextval('task_queue.task_id'), t, t, t, 0, 1, 'COMPLETED', 'job', 'null'
      FROM generate_series(1, ${count}) n, LATERAL (SELECT now() - interval '30 days' + n * interval '1 ms' AS t) at`);

  /** Runs ten tasks, and returns the number of blocks that each SQL function accessed. */
  async function measureRound(app: QueueApp, worker: Awaited<ReturnType<typeof createManualWorker>>) {
    const { worker: operations, maintenance } = getStore(app);
    await query('SELECT pg_stat_statements_reset()');
    await maintenance.promoteDueTasks({ declaredNames: [] });
    const tasks = await worker.claim('job', 10);
    await operations.reconcile(worker.id, tasks);
    await operations.settle(tasks.slice(1).map((task) => createCompletedSettlement(task, worker.id, undefined, false)));
    await operations.settle(
      tasks.slice(0, 1).map((task) => ({ ...createReleaseSettlement(task, worker.id), fence: true })),
    );
    const rows = await query(`SELECT substring(query FROM '"task_queue"\\.(\\w+)_v\\d+\\(') AS name,
      (shared_blks_hit + shared_blks_read)::integer AS blocks FROM pg_stat_statements WHERE query ~ '"task_queue"\\.\\w+\\('`);
    expect(tasks).toHaveLength(10);
    return Object.fromEntries(rows.map(({ name, blocks }) => [name, blocks])) as Record<string, number>;
  }

  /** A larger table has a level or two more in each index. A scan would be thousands of blocks. */
  function expectSimilarBlockCounts(large: Record<string, number>, small: Record<string, number>) {
    expect(Object.keys(large).sort()).toEqual([
      'claim_tasks',
      'complete_tasks',
      'promote_due_tasks',
      'reconcile_claims',
      'settle_claims',
    ]);
    expect(Object.entries(large).filter(([name, blocks]) => blocks > 3 * small[name]! + 50)).toEqual([]);
  }

  it(
    'a worker reads about as many blocks on a million rows as on a hundred, whatever the statistics',
    async () => {
      // The first app makes its plans while the tables are analysed as empty, and keeps its connection.
      const early = await store.boot({ url, options: { worker: false, notify: false } });
      const worker = await createManualWorker(early, store, 60_000);
      await query('VACUUM ANALYZE');
      await worker.claim('job');
      await fillTasks(100);
      await measureRound(early, worker);
      const small = await measureRound(early, worker);
      const getBackendPid = () => (getStore(early) as any).db.pool.queryRows('SELECT pg_backend_pid()');
      const initialPid = await getBackendPid();
      let filled = false;
      const filling = fillTasks(1_000_000).finally(() => (filled = true));
      // The pool would close an idle connection, and its cached plans with it.
      while (!filled) await Promise.all([getBackendPid(), sleep(200)]);
      await filling;

      expectSimilarBlockCounts(await measureRound(early, worker), small);
      expect(await getBackendPid()).toEqual(initialPid);
      for (const statistics of ['SELECT', 'ANALYZE']) {
        await query(statistics);
        const late = await store.boot({ url, options: { worker: false, notify: false } });
        const fresh = await createManualWorker(late, store, 60_000);
        // The first round also reads the catalogs.
        await measureRound(late, fresh);
        expectSimilarBlockCounts(await measureRound(late, fresh), small);
      }
    },
    TEST_TIMEOUT_MS,
  );

  it(
    '50,000 tasks finish while a snapshot is open, and the cost recovers when it closes',
    async () => {
      const app = await store.boot({ url, options: { worker: false, notify: false }, handlers: { job: () => {} } });
      const worker = await createManualWorker(app, store, 600_000);
      const measureBlocks = async () => {
        await enqueueAll(app, 'job', 30);
        await measureRound(app, worker);
        // As on each tick, the claim begins at the front of the index, where the dead entries are.
        getStore(app).optimizations!.rescanReadyTasks!(true);
        return measureRound(app, worker);
      };
      const before = await measureBlocks();
      const reader = new pg.Client(url);
      await reader.connect();
      await reader.query('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM task_queue.task');
      await enqueueAll(app, 'job', 50_000);
      await app.execution.runDue();
      expect(await query('SELECT FROM task_queue.task')).toEqual([]);
      expect((await measureBlocks()).claim_tasks).toBeGreaterThan(3 * before.claim_tasks! + 50);

      await reader.end();
      await waitUntil(async () => (await query(`SELECT FROM pg_stat_activity WHERE xact_start < now()`)).length === 0);
      await query('VACUUM');
      expectSimilarBlockCounts(await measureBlocks(), before);
    },
    TEST_TIMEOUT_MS,
  );

  it('once claims are slow, a rescan runs in the background, unless it is requested immediately', async () => {
    const app = await store.boot({ url, options: { worker: false, notify: false } });
    const worker = await createManualWorker(app, store, 600_000);
    await query(`CREATE FUNCTION delay_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.06); RETURN NEW; END';
      CREATE TRIGGER delay_row BEFORE INSERT ON task_queue.claim_batch FOR EACH ROW EXECUTE FUNCTION delay_row()`);
    const claimOne = async () => (await worker.claim('job', 1)).map(({ id }) => id);
    const commitBeforeCursor = async () => {
      const late = new pg.Client(url);
      await late.connect();
      await late.query('BEGIN');
      const { id } = (await late.query(`SELECT task_queue.enqueue('job') AS id`)).rows[0];
      const [first] = await enqueueAll(app, 'job', 2);
      await waitUntil(async () => (await claimOne())[0] === first);
      await late.query('COMMIT');
      await late.end();
      return id;
    };

    const skippedId = await commitBeforeCursor();
    const notifications: unknown[] = [];
    (getStore(app) as any).db.notifier.subscribe((notification: unknown) => notifications.push(notification));
    getStore(app).optimizations!.rescanReadyTasks!(false);
    await waitUntil(() => notifications.length > 0);
    expect(notifications).toEqual([{ types: ['job'], minTaskId: Number(skippedId) }]);
    expect(await claimOne()).toEqual([skippedId]);

    const secondSkippedId = await commitBeforeCursor();
    getStore(app).optimizations!.rescanReadyTasks!(true);
    expect(await claimOne()).toEqual([secondSkippedId]);
  });

  it(
    '500,000 rows are pruned in batches under a statement_timeout of 1 s, while tasks run',
    async () => {
      const app = await store.boot({ url, options: { worker: false } });
      await fillHistory(500_000);
      await query(`ALTER DATABASE growth_${databaseCount} SET statement_timeout = '1s'`);
      // Tasks are pruned oldest first, so a scan from the highest id finds a remaining row at once.
      const hasExpiredRows = async () => {
        const sql = 'SELECT FROM task_queue.history WHERE id <= 500000 ORDER BY id DESC LIMIT 1';
        return (await query(`SET statement_timeout = 0; ${sql}`)).length > 0;
      };
      const worker = await store.boot({ url, handlers: { job: () => 'ran' } });
      const { id } = await app.tasks.enqueue('job');

      expect(await worker.tasks.waitFor(id)).toMatchObject({ result: 'ran' });
      expect(await hasExpiredRows()).toBe(true);
      while (await hasExpiredRows()) await sleep(250);
      expect(await countByStatus(app, [id], 'COMPLETED')).toBe(1);
    },
    TEST_TIMEOUT_MS,
  );

  it('pruning uses smaller batches when rows are so slow to delete that a batch times out', async () => {
    await store.boot({ url, options: { worker: false } });
    await fillHistory(600);
    // The trigger simulates large payloads on a slow disk.
    await query(`CREATE FUNCTION delay_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.001); RETURN OLD; END';
      CREATE TRIGGER delay_row BEFORE DELETE ON task_queue.history FOR EACH ROW EXECUTE FUNCTION delay_row();
      ALTER DATABASE growth_${databaseCount} SET statement_timeout = '500ms'`);
    const worker = await store.boot({ url, handlers: { job: () => {} } });
    const outages = collectEvents(worker, 'outage');

    await waitUntil(async () => (await query('SELECT FROM task_queue.history LIMIT 1')).length === 0);
    expect(outages.filter(({ error }: any) => error.where?.includes('prune'))).toEqual([]);
  });

  it('a fence is pruned only when its claim can no longer commit', async () => {
    const app = await store.boot({ url, options: { worker: false } });
    await query(
      `INSERT INTO task_queue.outcome VALUES (1, 1, now() - interval '8 days'), (2, 1, now() - interval '2 days'), (3, 1, NULL)`,
    );
    await getStore(app).maintenance.prune({ COMPLETED: 0 });

    expect(await query('SELECT task_id FROM task_queue.outcome ORDER BY 1')).toEqual([
      { task_id: '2' },
      { task_id: '3' },
    ]);
  });

  it(
    'tables and indexes stop growing under a steady load',
    async () => {
      const touch = (_: unknown, task: any) => task.manager.query('SELECT').then(() => {});
      const app = await store.boot({
        url,
        options: { worker: false, retention: 0 },
        handlers: { job: () => {}, touch, limited: [{ rateLimit: { max: 1_000, per: 1 } }, () => {}] },
      });
      let key = 0;
      async function getSizeAfterRounds(rounds: number) {
        for (let round = 0; round < rounds; round++) {
          await enqueueAll(app, 'job', 3_000);
          await enqueueAll(app, 'touch', 100);
          const [after] = await enqueueAll(app, 'limited', 100);
          const linked = Array.from({ length: 100 }, () => ({ uniqueKey: key++, uniqueFor: 1, after, group: key }));
          await app.tasks.enqueueMany(linked.map((options) => ({ type: 'job', ...options })));
          await app.execution.runDue();
          while (await getStore(app).maintenance.prune({ COMPLETED: 0 }));
          await query(
            `VACUUM ${TABLES.map((table) => `task_queue.${table}`).join(', ')}, task_queue.rate_limit_bucket`,
          );
        }
        const [{ bytes }] = await query(`SELECT sum(pg_total_relation_size(oid))::float8 AS bytes FROM pg_class
          WHERE relnamespace = 'task_queue'::regnamespace AND relkind = 'r'`);
        return bytes;
      }

      // Without reuse, the size would double.
      const initialSize = await getSizeAfterRounds(6);
      expect(await getSizeAfterRounds(6)).toBeLessThan(1.2 * initialSize);
      for (const table of TABLES) {
        expect([table, await query(`SELECT FROM task_queue.${table}`)]).toEqual([table, []]);
      }
    },
    TEST_TIMEOUT_MS,
  );
});
