import { expect, it } from '@jest/globals';
import { waitForAbort, waitUntil } from '../support/expectations.ts';
import { getOutcomes } from '../support/faults.ts';
import { describePostgres, type QueueApp } from '../support/queue-app.ts';
import { COMPLETED, throwDeclined, DECLINED } from './ledger-app.ts';

type Work = (task: any) => unknown;

const getIsolation = async (task) => (await task.manager.query('SHOW transaction_isolation'))[0].transaction_isolation;

describePostgres('business transactions that wait for one connection', (store) => {
  const listSessions = (where: string) =>
    store.query(`SELECT query FROM pg_stat_activity WHERE datname = current_database() AND ${where}`);
  const listOpenTransactions = () => listSessions("state LIKE 'idle in transaction%' AND query ~ 'CHAIN|ledger'");

  async function bootWithOneConnection() {
    const works: Work[] = [];
    const run = (n: number, task) => works[n]!(task);
    const app: QueueApp = await store.boot({
      options: { maxConnections: 1 },
      handlers: { plain: run, strict: [{ isolation: 'SERIALIZABLE' }, run], shortTimeout: [{ timeout: '1s' }, run] },
    });
    /** Resolves once `work` has started, and has therefore requested the connection. */
    async function startTask(work: Work, type = 'plain') {
      const started = Promise.withResolvers<void>();
      const { id } = await app.tasks.enqueue(type, works.push((task) => (started.resolve(), work(task))) - 1);
      await started.promise;
      await new Promise(setImmediate);
      return { id, finished: app.tasks.waitFor(id) };
    }
    /** Starts `first`, which holds the connection until `release` is called, and then `others`, which wait for it. */
    async function queueForConnection(first: Work, ...others: Array<Work | [Work, string]>) {
      const [holding, released] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
      const queued = [
        await startTask((task) => Promise.resolve(first(task)).finally(() => (holding.resolve(), released.promise))),
      ];
      await holding.promise;
      for (const other of others) queued.push(await (Array.isArray(other) ? startTask(...other) : startTask(other)));
      return {
        ids: queued.map(({ id }) => id),
        release: () => (released.resolve(), Promise.all(queued.map(({ finished }) => finished))),
      };
    }
    return { app, startTask, queueForConnection };
  }

  /** Blocks the commit of each transaction that wrote the entry `slow`, until the returned function is called. */
  async function blockCommits(app: QueueApp) {
    await store.query(`
      CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON ledger INITIALLY DEFERRED
        FOR EACH ROW WHEN (NEW.entry = 'slow') EXECUTE FUNCTION hold()`);
    const [locked, unlocked] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
    const held = app.transaction(async ({ manager }) => {
      await manager!.query('SELECT pg_advisory_xact_lock(7)');
      await (locked.resolve(), unlocked.promise);
    });
    await locked.promise;
    return () => (unlocked.resolve(), held);
  }

  async function waitForBlockedCommit(): Promise<string> {
    await waitUntil(async () => (await listSessions("wait_event = 'advisory'")).length > 0);
    return (await listSessions("wait_event = 'advisory'"))[0].query;
  }

  const write = (entry: string) => (task) => store.write(task, entry);
  const writeAndThrow = (task) => store.write(task, 'undone').then(throwDeclined);

  it('are begun by the COMMIT before them, and each still commits or rolls back independently', async () => {
    const { app, queueForConnection } = await bootWithOneConnection();
    const unblockCommits = await blockCommits(app);
    const finished = (
      await queueForConnection(write('slow'), writeAndThrow, write('second'), write('third'), writeAndThrow)
    ).release();
    const commit = await waitForBlockedCommit();
    await unblockCommits();

    expect(commit).toMatch(/COMMIT AND CHAIN$/);
    expect(await finished).toMatchObject([COMPLETED, DECLINED, COMPLETED, COMPLETED, DECLINED]);
    expect(await store.readLedger()).toEqual(['slow', 'second', 'third']);
    expect(await listOpenTransactions()).toEqual([]);
  });

  it("never inherit another type's isolation level", async () => {
    const { queueForConnection } = await bootWithOneConnection();
    const types = ['strict', 'strict', 'plain', 'plain', 'strict', 'plain'];
    const finished = await (
      await queueForConnection(getIsolation, ...types.map((type): [Work, string] => [getIsolation, type]))
    ).release();

    expect(finished.map(({ result }) => result)).toEqual(
      ['plain', ...types].map((type) => (type === 'strict' ? 'serializable' : 'read committed')),
    );
  });

  it.each([
    'SET TRANSACTION ISOLATION LEVEL REPEATABLE READ',
    "SET LOCAL transaction_isolation = 'repeatable read'",
    'SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1',
  ])('never inherit the level of a handler that sent %s', async (sql) => {
    const { queueForConnection } = await bootWithOneConnection();
    const raiseIsolation = (task) => task.manager.query(sql).then(() => getIsolation(task));
    const finished = await (
      await queueForConnection(raiseIsolation, getIsolation, raiseIsolation, getIsolation)
    ).release();

    expect(finished.map(({ result }) => result)).toEqual([
      'repeatable read',
      'read committed',
      'repeatable read',
      'read committed',
    ]);
  });

  it('see no now() from before their start, and leave no transaction open for one that timed out', async () => {
    const { app, startTask, queueForConnection } = await bootWithOneConnection();
    const unblockCommits = await blockCommits(app);
    const aborted = Promise.withResolvers<void>();
    const writeUntilAborted = (task) =>
      Promise.all([write('late')(task), waitForAbort(task.signal).then(() => aborted.resolve())]);
    const finished = (await queueForConnection(write('slow'), [writeUntilAborted, 'shortTimeout'])).release();
    const commit = await waitForBlockedCommit();
    await aborted.promise;
    const [{ before }] = await store.query('SELECT clock_timestamp()::text AS before');
    const laterTask = await startTask((task) => task.manager.query('SELECT now() >= $1 AS fresh', [before]));
    await unblockCommits();

    expect(commit).toMatch(/COMMIT AND CHAIN$/);
    expect(await laterTask.finished).toMatchObject({ result: [{ fresh: true }] });
    expect(await finished).toMatchObject([COMPLETED, { errorMessage: expect.stringMatching(/timed out/) }]);
    expect(await store.readLedger()).toEqual(['slow']);
  });

  it('give the pool a connection outside any transaction when the one that waited has timed out', async () => {
    const { app, queueForConnection } = await bootWithOneConnection();
    const unblockCommits = await blockCommits(app);
    const failed = app.waitForEvent('failed');
    const finished = (await queueForConnection(write('slow'), [write('late'), 'shortTimeout'])).release();
    const commit = await waitForBlockedCommit();
    await failed;
    await unblockCommits();

    expect(commit).toMatch(/COMMIT AND CHAIN$/);
    expect(await finished).toMatchObject([COMPLETED, { status: 'ERROR' }]);
    expect(await listOpenTransactions()).toEqual([]);
    expect(await store.readLedger()).toEqual(['slow']);
  });

  it('are not begun by a COMMIT that a deferred constraint fails', async () => {
    await store.query('ALTER TABLE ledger ADD UNIQUE (entry) DEFERRABLE INITIALLY DEFERRED');
    const { app, queueForConnection } = await bootWithOneConnection();
    const writeTwice = (task) => write('twice')(task).then(() => write('twice')(task));
    const { ids, release } = await queueForConnection(
      writeTwice,
      writeAndThrow,
      write('first'),
      writeTwice,
      write('second'),
      writeAndThrow,
    );
    const duplicate = { errorMessage: expect.stringMatching(/duplicate key/) };

    expect(await release()).toMatchObject([duplicate, DECLINED, COMPLETED, duplicate, COMPLETED, DECLINED]);
    expect(await store.readLedger()).toEqual(['first', 'second']);
    expect(await Promise.all(ids.map((id) => getOutcomes(app, id)))).not.toContainEqual(
      expect.arrayContaining(['interrupted']),
    );
    expect(await listOpenTransactions()).toEqual([]);
  });

  it('are not begun by a COMMIT whose claim was fenced, and get the same connection', async () => {
    const { app, queueForConnection } = await bootWithOneConnection();
    const pids = new Set<number>();
    const recordPid = (work: Work) => async (task) => {
      pids.add((await task.manager.query('SELECT pg_backend_pid() AS pid'))[0].pid);
      return work(task);
    };
    let calls = 0;
    const { ids, release } = await queueForConnection(
      recordPid((task) => write(`call ${++calls}`)(task)),
      recordPid(writeAndThrow),
      recordPid(write('kept')),
    );
    await store.query(
      'INSERT INTO task_queue.outcome (task_id, claim, fenced_at) SELECT id, claim, now() FROM task_queue.task WHERE id = $1',
      [ids[0]],
    );

    expect(await release()).toMatchObject([COMPLETED, DECLINED, COMPLETED]);
    expect((await store.readLedger()).sort()).toEqual(['call 2', 'kept']);
    expect(await getOutcomes(app, ids[0]!)).toContain('interrupted');
    expect(pids.size).toBe(1);
    expect(await listOpenTransactions()).toEqual([]);
  });
});
