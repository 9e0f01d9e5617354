import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { expect, it, jest } from '@jest/globals';
import { Logger } from '@nestjs/common';
import { DataSource } from 'typeorm';
import { startPgBouncer } from '../../../tools/servers/pgbouncer.ts';
import { startPostgres } from '../../../tools/servers/postgres.ts';
import { HOST } from '../../../tools/servers/sandbox.ts';
import { waitUntil } from '../../support/expectations.ts';
import { countByStatus, enqueueAll, getOutcomes, useFaults } from '../../support/faults.ts';
import { afterFile, describeWith, queryOnce } from '../../support/index.ts';
import { range } from '../../support/tasks.ts';
import { describePostgres } from '../../support/queue-app.ts';

const toSortedNumbers = (entries: string[]) => entries.map(Number).sort((a, b) => a - b);

describePostgres('outages', (store) => {
  store.useEmptyDatabase();

  const faults = useFaults(store);

  it.each(['immediate', 'fast'] as const)(
    'a worker survives a restart (%s), and logs one error and one recovery',
    async (mode) => {
      const server = await startPostgres({ settings: { fsync: 'off' } });
      afterFile(server.stop);
      await queryOnce(server.url, 'CREATE TABLE ledger (n serial, entry text)');
      const logged = (['error', 'warn', 'log'] as const).map((level) =>
        jest.spyOn(Logger.prototype, level).mockClear(),
      );
      const [midway, down] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
      const write = async (n: number, task: any) => {
        await store.write(task, String(n));
        if (n === 100) midway.resolve();
        if (n >= 100) await down.promise;
      };
      const app = await store.boot({ url: server.url, options: { worker: false }, handlers: { write } });
      const ids = await enqueueAll(app, 'write', 300);
      await app.execution.start();
      await midway.promise;
      for (const spy of logged) spy.mockClear();
      const recovered = app.waitForEvent('recovered');
      void app.waitForEvent('outage').then(() => down.resolve());
      await server.restart(mode);
      down.resolve();
      await recovered;
      await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 300);

      const ledger = await queryOnce(server.url, 'SELECT entry FROM ledger');
      expect(toSortedNumbers(ledger.map(({ entry }) => entry))).toEqual(range(300));
      expect(logged.flatMap(({ mock }) => mock.calls.map(([line]) => line))).toEqual([
        expect.stringContaining('The store is failing'),
        expect.stringContaining('The store is back'),
      ]);
    },
  );

  it('a connection that hangs in its handshake costs the task no retry', async () => {
    const write = (_: unknown, task: any) => store.write(task, 'booked');
    const app = await store.boot({ options: { lease: 500 }, handlers: { write } });
    const pool = (app.nest.get(DataSource).driver as any).master;
    const sockets: Socket[] = [];
    const unresponsiveServer = createServer((socket) => {
      sockets.push(socket);
      pool.options.connectionString = store.url;
    });
    await once(unresponsiveServer.listen(0, HOST), 'listening');
    const idle = await Promise.all(Array.from({ length: pool.idleCount }, () => pool.connect()));
    pool.options.connectionString = `postgres://nobody@${HOST}:${(unresponsiveServer.address() as AddressInfo).port}/none`;
    try {
      const { id } = await app.tasks.enqueue('write');

      expect(await app.tasks.waitFor(id, { timeout: '10s' })).toMatchObject({ status: 'COMPLETED', retryCount: 0 });
      expect(sockets).toHaveLength(1);
      expect(await store.readLedger()).toEqual(['booked']);
    } finally {
      for (const client of idle) client.release();
      for (const socket of sockets) socket.destroy();
      unresponsiveServer.close();
    }
  });

  it('a worker process exits by itself while the network drops all packets', async () => {
    const { app, proxy } = await faults.startProxy();
    await app.tasks.enqueue('wait');
    const child = await faults.forkWorker({ lease: '10m', shutdownTimeout: 50 }, proxy.url);
    await child.waitForMessage('wrote');
    proxy.pauseTraffic();
    proxy.rejectConnections(true);
    child.kill('SIGTERM');

    expect(await child.exited).toBe(0);
  });

  it('a task runs again when the server terminates the session in the same packet as its startup response', async () => {
    const relay = await startRelay(store.url);
    const app = await store.boot({
      url: relay.url,
      handlers: { write: (_, task) => store.write(task, 'booked') },
    });
    // Holds the pool's idle connections, so that the handler has to open one.
    const dataSource = app.nest.get(DataSource);
    const runners = range((dataSource.driver as any).master.idleCount).map(() => dataSource.createQueryRunner());
    await Promise.all(runners.map((runner) => runner.connect()));
    const off = app.execution.on('started', () => (relay.terminateNextSession(), off()));
    const { id } = await app.tasks.enqueue('write');

    expect(await app.tasks.waitFor(id)).toMatchObject({ status: 'COMPLETED', retryCount: 0 });
    expect(await store.readLedger()).toEqual(['booked']);
    await Promise.all(runners.map((runner) => runner.release()));

    // This repeats the case for a connection that TypeORM opens itself, outside a task's transaction.
    const held = range((dataSource.driver as any).master.idleCount).map(() => dataSource.createQueryRunner());
    await Promise.all(held.map((runner) => runner.connect()));
    await app.execution.stop();
    relay.terminateNextSession();
    await expect(dataSource.query('SELECT')).rejects.toThrow(/not queryable|terminating connection/);
  });

  describeWith('pgbouncer', 'PgBouncer in transaction mode', () => {
    it('migrates, commits 500 tasks once each and rescues, on default options', async () => {
      const bouncer = await startPgBouncer(store.url);
      afterFile(bouncer.stop);
      const write = (n: unknown, task: any) => store.write(task, String(n));
      const app = await store.boot({ url: bouncer.url, handlers: { write } });
      const ids = await enqueueAll(app, 'write', 500);
      await waitUntil(async () => (await countByStatus(app, ids, 'COMPLETED')) === 500);
      expect(toSortedNumbers(await store.readLedger())).toEqual(range(500));
      await app.execution.stop();

      const { id } = await app.tasks.enqueue('wait');
      const child = await faults.forkWorker({}, bouncer.url);
      await child.waitForMessage('wrote');
      child.kill('SIGSTOP');
      // The lock is free only once the frozen transaction has been ended.
      const wait = (_: unknown, task: any) => task.manager.query('LOCK ledger').then(() => 'locked');
      await store.boot({ url: bouncer.url, handlers: { wait } });
      expect(await app.tasks.waitFor(id)).toMatchObject({ result: 'locked' });
      expect(await getOutcomes(app, id)).toEqual(['crashed', 'completed']);
    });
  });

  /**
   * Starts a proxy that can make the server terminate a new session, and then forwards the server's whole output in one
   * packet.
   */
  async function startRelay(target: string) {
    const url = new URL(target);
    const port = Number(url.port);
    let shouldTerminate = false;
    const relay = createServer((client) => {
      const server = connect({ host: HOST, port });
      if (!shouldTerminate) return void pipeline(client, server, client, () => {});
      shouldTerminate = false;
      const chunks: Buffer[] = [];
      client.on('error', () => {}).pipe(server);
      server.on('end', () => client.end(Buffer.concat(chunks))).on('error', () => {});
      server.on('data', (chunk: Buffer) => {
        if (chunks.push(chunk) > 1) return;
        const sql = 'SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_port = $1';
        void store.query(sql, [server.localPort]);
      });
    });
    await once(relay.listen(0, HOST), 'listening');
    afterFile(() => relay.close());
    url.port = String((relay.address() as AddressInfo).port);
    return { url: url.href, terminateNextSession: () => (shouldTerminate = true) };
  }
});
