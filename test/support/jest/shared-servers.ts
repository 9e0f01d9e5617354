import { once } from 'node:events';
import { existsSync, statfsSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { installFromConda } from '../../../tools/servers/install.ts';
import { startPostgres } from '../../../tools/servers/postgres.ts';
import { TEST_PROGRAMS } from '../../../tools/servers/programs.ts';
import { startMongo } from '../../../tools/servers/mongo.ts';
import { HOST } from '../../../tools/servers/sandbox.ts';

type Server = { url: string; stop: () => Promise<void> };

const TMPFS_DIRECTORY = '/dev/shm';
/** A container's /dev/shm has 64 MB by default, which is too small for the data directories. */
const MIN_TMPFS_BYTES = 4 * 1024 ** 3;

const START_FUNCTIONS: Record<string, () => Promise<Server>> = {
  '/postgres': () => startPostgres({ settings: { fsync: 'off', full_page_writes: 'off', max_connections: '500' } }),
  '/mongo': () => startMongo({ members: 1 }),
};

/**
 * Provides one PostgreSQL server and one replica set to a test run, and returns a function that stops them. Each starts
 * when a test file first requests its URL from TEST_SERVERS_URL, so a run starts only the servers that it uses.
 */
export async function provideSharedServers(): Promise<() => Promise<void>> {
  const missing = installFromConda(TEST_PROGRAMS);
  if (missing.length > 0 && process.env.CI === 'true') {
    throw new Error(`With CI=true no suite may be skipped, but ${missing.join(', ')} is missing. Run: npm run servers`);
  }

  if (hasRoomOnTmpfs()) process.env.SERVER_DATA_DIRECTORY ??= TMPFS_DIRECTORY;
  const servers = new Map<string, Promise<Server>>();
  const registry = createServer(({ url = '' }, response) => {
    if (!Object.hasOwn(START_FUNCTIONS, url)) return void response.writeHead(404).end();
    servers.getOrInsertComputed(url, START_FUNCTIONS[url]!).then(
      (server) => response.end(server.url),
      (error: unknown) => response.writeHead(500).end(String(error)),
    );
  });
  await once(registry.listen(0, HOST), 'listening');
  process.env.TEST_SERVERS_URL = `http://${HOST}:${(registry.address() as AddressInfo).port}`;
  process.env.TEST_MISSING_PROGRAMS = missing.join(',');

  return async () => {
    registry.close().closeAllConnections();
    await Promise.allSettled(servers.values().map(async (server) => (await server).stop()));
  };
}

/** Creating and syncing files is most of the cost of a test's database, so all data directories go in memory if they fit. */
function hasRoomOnTmpfs(): boolean {
  if (!existsSync(TMPFS_DIRECTORY)) return false;
  const { bavail, bsize } = statfsSync(TMPFS_DIRECTORY);
  return bavail * bsize >= MIN_TMPFS_BYTES;
}
