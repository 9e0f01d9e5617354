import { randomBytes } from 'node:crypto';
import { expect, it } from '@jest/globals';
import { DataSource } from 'typeorm';
import { waitUntil } from '../support/expectations.ts';
import { getAttempts, collectEvents, enqueueAll } from '../support/faults.ts';
import { type AppSetup, describePostgres, type QueueApp } from '../support/queue-app.ts';

const TASK_COUNT = 20;

describePostgres('connections for business transactions', (store) => {
  store.useEmptyDatabase();

  const countConnections = async (where: string) =>
    (
      await store.query(`SELECT FROM pg_stat_activity WHERE datname = current_database()
        AND backend_type = 'client backend' AND pid <> pg_backend_pid() AND ${where}`)
    ).length;

  /** Each task keeps its transaction open until `finish`. */
  async function bootWithBlockedTasks(setup: AppSetup = {}) {
    const released = Promise.withResolvers<void>();
    const counts = { started: 0, open: 0, peak: 0 };
    async function hold(n: number, task) {
      counts.started++;
      await store.write(task, String(n));
      counts.peak = Math.max(counts.peak, ++counts.open);
      await released.promise;
      counts.open--;
    }
    const app = await store.boot({ ...setup, handlers: { hold } });
    const completed = collectEvents(app, 'completed');
    return {
      app,
      counts,
      enqueueAndWait: async (open: number) => {
        const ids = await enqueueAll(app, 'hold', TASK_COUNT);
        await waitUntil(() => counts.started >= TASK_COUNT && counts.open >= open);
        return ids;
      },
      finish: () => (released.resolve(), waitUntil(() => completed.length === TASK_COUNT)),
    };
  }

  it('are twelve on a pool of 10, which still serves requests, and all close at shutdown', async () => {
    const { app, counts, enqueueAndWait, finish } = await bootWithBlockedTasks();
    await enqueueAndWait(12);
    expect(await app.nest.get(DataSource).query('SELECT 1 AS one')).toEqual([{ one: 1 }]);
    expect(await countConnections("state = 'idle in transaction' AND query ~ 'ledger'")).toBe(12);
    await finish();
    expect(counts.peak).toBe(12);
    expect(await store.readLedger()).toHaveLength(TASK_COUNT);

    await app.close();
    // The deadline is well below the idle timeout of 10 s, which would also close the connections.
    const deadline = performance.now() + 5_000;
    await waitUntil(async () => (await countConnections('true')) === 0 || performance.now() > deadline);
    expect(await countConnections('true')).toBe(0);
  });

  it.each([3, 8])('are exactly maxConnections when that is %d', async (maxConnections) => {
    const { counts, enqueueAndWait, finish } = await bootWithBlockedTasks({ options: { maxConnections } });
    await enqueueAndWait(maxConnections);
    expect(await countConnections("state = 'idle in transaction' AND query ~ 'ledger'")).toBe(maxConnections);
    await finish();

    expect(counts.peak).toBe(maxConnections);
    expect(await store.readLedger()).toHaveLength(TASK_COUNT);
  });

  /** Runs `work` with an app that connects as a new role. */
  async function runAsRole(
    options: string,
    work: (fixture: Awaited<ReturnType<typeof bootWithBlockedTasks>>, role: string) => Promise<void>,
  ) {
    const url = new URL(store.url);
    const role = `limited_${randomBytes(6).toString('hex')}`;
    await store.query(`CREATE ROLE ${role} LOGIN PASSWORD '${role}' ${options};
      GRANT ALL ON DATABASE ${url.pathname.slice(1)} TO ${role}; GRANT ALL ON ledger, ledger_n_seq TO ${role}`);
    url.username = url.password = role;
    const fixture = await bootWithBlockedTasks({ url: url.href });
    try {
      await work(fixture, role);
    } finally {
      await fixture.app.close();
      await store.query(`DROP OWNED BY ${role}; DROP ROLE ${role}`);
    }
  }

  const sendRequests = ({ nest }: QueueApp, length: number) =>
    Promise.all(Array.from({ length }, () => nest.get(DataSource).query('SELECT pg_sleep(0.1)')));

  it.each(['CONNECTION LIMIT 1', 'NOLOGIN'])(
    "come only from the app's pool after %s, and no attempt is lost",
    (restriction) =>
      runAsRole('', async ({ app, counts, enqueueAndWait, finish }, role) => {
        await sendRequests(app, 10);
        await Promise.all(Array.from({ length: 5 }, (_, n) => app.tasks.enqueue('other', n, { uniqueKey: n })));
        await store.query(`ALTER ROLE ${role} ${restriction}`);
        const ids = await enqueueAndWait(8);
        await sendRequests(app, 2);
        await finish();
        await store.query(`ALTER ROLE ${role} LOGIN CONNECTION LIMIT -1`);

        expect(counts).toMatchObject({ started: TASK_COUNT, peak: 8 });
        expect(await store.readLedger()).toHaveLength(TASK_COUNT);
        const attempts = await Promise.all(ids.map((id) => getAttempts(app, id)));
        expect(attempts.flat().filter(({ outcome }) => outcome !== 'completed')).toEqual([]);
      }),
  );

  it("leave the server enough connections for the app's pool to grow", () =>
    runAsRole('CONNECTION LIMIT 16', async ({ app, counts, enqueueAndWait, finish }) => {
      await enqueueAndWait(8);
      await sendRequests(app, 1);
      await sendRequests(app, 2);
      await finish();

      expect(counts).toMatchObject({ started: TASK_COUNT, peak: 8 });
    }));
});
