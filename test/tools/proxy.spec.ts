import { setTimeout as sleep } from 'node:timers/promises';
import { afterEach, beforeEach, expect, it } from '@jest/globals';
import pg from 'pg';
import { startProxy, type TcpProxy } from '../../tools/servers/proxy.js';
import { describeWith, queryOnce, useMongo, usePostgres } from '../support/index.js';

describeWith('postgres', 'startProxy', () => {
  const database = usePostgres();
  let proxy: TcpProxy;
  let client: pg.Client;

  beforeEach(async () => {
    await database.query('DROP TABLE IF EXISTS rows; CREATE TABLE rows (n int)');
    proxy = await startProxy(database.url);
    client = new pg.Client(proxy.url).on('error', () => {});
    await client.connect();
  });
  afterEach(() => proxy.stop());

  it('delays both directions and keeps a long reply in order', async () => {
    proxy.setDelay(50);
    const startedAt = performance.now();
    await client.query('SELECT 1');
    expect(performance.now() - startedAt).toBeGreaterThanOrEqual(100);
    const { rows } = await client.query('SELECT generate_series(0, 49999) AS n');
    expect(rows.filter(({ n }, index) => n === index)).toHaveLength(50_000);
  });

  it('closes open connections, and rejects new ones only while rejectConnections is true', async () => {
    proxy.rejectConnections(true);
    proxy.disconnectAll();
    await expect(client.query('SELECT 1')).rejects.toThrow(/connection|ECONNRESET/i);
    await expect(queryOnce(proxy.url, 'SELECT 1')).rejects.toThrow(/connection|ECONNRESET/i);
    proxy.rejectConnections(false);
    expect(await queryOnce(proxy.url, 'SELECT 1 AS n')).toEqual([{ n: 1 }]);
  });

  it('buffers the traffic of a paused connection while new connections work', async () => {
    proxy.pauseTraffic();
    const insert = client.query('INSERT INTO rows VALUES (1)');
    expect(await Promise.race([insert, sleep(200, 'no reply')])).toBe('no reply');
    expect(await queryOnce(proxy.url, 'TABLE rows')).toEqual([]);
    proxy.resumeTraffic();
    expect((await insert).rowCount).toBe(1);
  });

  it.each([
    ['before', []],
    ['after', [{ n: 1 }]],
    ['reply', [{ n: 1 }]],
  ] as const)('disconnects a COMMIT in the phase "%s", once', async (phase, expectedRows) => {
    const disconnected = proxy.disconnectOn(/COMMIT/, phase);
    await client.query('BEGIN; INSERT INTO rows VALUES (1)');
    await expect(client.query('COMMIT')).rejects.toThrow(/connection|ECONNRESET/i);
    await disconnected;
    // The lock waits for the disconnected transaction to end.
    await queryOnce(proxy.url, 'BEGIN; LOCK rows; COMMIT');
    expect(await database.query('TABLE rows')).toEqual(expectedRows);
  });
});

describeWith('mongo', 'startProxy in front of a replica set', () => {
  const database = useMongo();

  it('is not bypassed by discovery', async () => {
    const { MongoClient } = await import('mongodb');
    const proxy = await startProxy(database.url);
    const client = await MongoClient.connect(proxy.url, { retryWrites: false });
    try {
      void proxy.disconnectOn('marker', 'reply');
      await expect(client.db().collection('rows').insertOne({ marker: 1 })).rejects.toThrow(/closed|ECONNRESET/);
      expect(await database.db.collection('rows').countDocuments()).toBe(1);
    } finally {
      await client.close();
      await proxy.stop();
    }
  });
});
