import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, it } from '@jest/globals';
import { MongoClient } from 'mongodb';
import { startMongo } from '../../tools/servers/mongo.js';
import { startPgBouncer } from '../../tools/servers/pgbouncer.js';
import { startPglite } from '../../tools/servers/pglite.js';
import { startPostgres } from '../../tools/servers/postgres.js';
import { afterFile, describeWith, forkEntry, queryOnce, useMongo, usePostgres } from '../support/index.js';

async function getServerDirectory(url) {
  const [{ data_directory }] = await queryOnce(url, 'SHOW data_directory');
  return dirname(data_directory);
}

describeWith('postgres', 'startPostgres', () => {
  it('applies settings, keeps commits through both restarts and removes its directory', async () => {
    const server = await startPostgres({ settings: { work_mem: '7MB' } });
    afterFile(server.stop);
    await queryOnce(
      server.url,
      'CREATE TABLE logged AS SELECT 1 AS n; CREATE UNLOGGED TABLE unlogged AS SELECT 1 AS n',
    );
    const readTables = () => queryOnce(server.url, `SELECT (TABLE logged) AS logged, (TABLE unlogged) AS unlogged`);

    await server.restart('fast');
    expect(await readTables()).toEqual([{ logged: 1, unlogged: 1 }]);
    await server.restart('immediate');
    expect(await readTables()).toEqual([{ logged: 1, unlogged: null }]);
    expect(await queryOnce(server.url, 'SHOW work_mem')).toEqual([{ work_mem: '7MB' }]);

    const directory = await getServerDirectory(server.url);
    await server.stop();
    expect(existsSync(directory)).toBe(false);
    await expect(readTables()).rejects.toThrow('ECONNREFUSED');
  });

  it("rejects with the server's log when it cannot start", async () => {
    await expect(startPostgres({ settings: { no_such_setting: '1' } })).rejects.toThrow('no_such_setting');
  });

  it.each(['SIGINT', 'SIGKILL'] as const)('cleans up when its parent process receives %s', async (signal) => {
    const owner = await forkEntry(new URL('fixtures/postgres-owner.ts', import.meta.url));
    const [url] = await once(owner, 'message');
    const directory = await getServerDirectory(url);
    owner.kill(signal);
    while (existsSync(directory)) await sleep(20);
    await expect(queryOnce(url, 'SELECT 1')).rejects.toThrow('ECONNREFUSED');
  });
});

describeWith(['postgres', 'pgbouncer'], 'startPgBouncer', () => {
  const database = usePostgres();

  it('serves clients of the database from a shared connection', async () => {
    const bouncer = await startPgBouncer(database.url);
    afterFile(bouncer.stop);
    const getBackend = () => queryOnce(bouncer.url, 'SELECT pg_backend_pid() AS pid, current_database() AS name');
    const [first] = await getBackend();
    expect(await getBackend()).toEqual([{ pid: first.pid, name: database.name }]);
  });
});

describeWith('mongo', 'startMongo', () => {
  const database = useMongo();

  async function startAndConnect(members) {
    const server = await startMongo({ members });
    const client = await MongoClient.connect(server.url);
    afterFile(server.stop);
    afterFile(() => client.close());
    return { server, client, runHello: () => client.db().command({ hello: 1 }) };
  }

  it('gives the tests a replica set that runs transactions', async () => {
    const rows = database.db.collection('rows');
    await database.client.withSession((session) =>
      session.withTransaction(() => rows.insertOne({ n: 1 }, { session })),
    );
    expect(await rows.countDocuments()).toBe(1);
  });

  it('starts a standalone server', async () => {
    const state = await (await startAndConnect(0)).runHello();
    expect([state.isWritablePrimary, state.setName]).toEqual([true, undefined]);
  });

  it('elects another member at each step-down', async () => {
    const { server, client, runHello } = await startAndConnect(3);
    for (let round = 0; round < 2; round++) {
      const before = await runHello();
      await server.stepDown();
      await client.db().collection('rows').insertOne({ round });
      expect((await runHello()).primary).not.toBe(before.primary);
    }
  }, 120_000);
});

it('startPglite keeps data between connections', async () => {
  const server = await startPglite();
  afterFile(server.stop);
  await queryOnce(server.url, 'CREATE TABLE logged AS SELECT 1 AS n');
  expect(await queryOnce(server.url, 'TABLE logged')).toEqual([{ n: 1 }]);
});

it('forkEntry runs a Nest app that injects by type', async () => {
  const child = await forkEntry(new URL('fixtures/injected.ts', import.meta.url), { args: ['queue'] });
  expect((await once(child, 'message'))[0]).toBe('Hello, queue');
});
