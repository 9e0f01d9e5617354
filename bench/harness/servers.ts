import { Redis } from 'ioredis';
import { MongoClient } from 'mongodb';
import pg from 'pg';
import { installFromConda } from '../../tools/servers/install.ts';
import { startMongo } from '../../tools/servers/mongo.ts';
import { startPostgres } from '../../tools/servers/postgres.ts';
import type { Program } from '../../tools/servers/programs.ts';
import { startRedis } from '../../tools/servers/redis.ts';
import type { Conditions } from './benchmark-case.ts';

const POSTGRES_SETTINGS = {
  fsync: 'on',
  synchronous_commit: 'on',
  shared_buffers: '512MB',
  min_wal_size: '2GB',
  max_wal_size: '4GB',
};
/**
 * A production server has touched its shared buffers and recycles its WAL files. Without a warm-up, the first candidate
 * would pay for both.
 */
const WARM_UP_STATEMENTS = [
  'CREATE TABLE warm_up (filler text)',
  `INSERT INTO warm_up SELECT repeat('x', 1000) FROM generate_series(1, 600000)`,
  'DROP TABLE warm_up',
  'CHECKPOINT',
];
// Redis expires a blocking read only on a timer tick, so `--hz` bounds the lateness of delayed jobs.
const REDIS_ARGS = ['--appendonly', 'yes', '--appendfsync', 'everysec', '--hz', '100'];
const DATABASE_NAME = 'bench';

export interface Server {
  /** The server's version and settings. */
  description: string;
  /** Deletes the data of the previous trial and returns the URL of an empty database. */
  resetDatabase(settings?: Conditions['postgres']): Promise<string>;
  stop(): Promise<void>;
}

async function startPostgresServer(): Promise<Server> {
  const server = await startPostgres({
    settings: {
      ...POSTGRES_SETTINGS,
      shared_preload_libraries: 'pg_stat_statements',
      'pg_stat_statements.track': 'none',
    },
  });
  const url = getDatabaseUrl(server.url);
  const runStatements = async (databaseUrl: string, statements: string[]): Promise<pg.QueryResult | undefined> => {
    const client = new pg.Client(databaseUrl);
    await client.connect();
    let lastResult;
    for (const statement of statements) lastResult = await client.query(statement);
    await client.end();
    return lastResult;
  };
  await runStatements(server.url, WARM_UP_STATEMENTS);
  const version = (await runStatements(server.url, ['SHOW server_version']))!.rows[0].server_version.split(' ')[0];
  const settings = Object.entries(POSTGRES_SETTINGS).map((setting) => setting.join('='));
  return {
    description: `PostgreSQL ${version} (${settings.join(', ')})`,
    async resetDatabase(overrides = {}) {
      await runStatements(server.url, [
        `DROP DATABASE IF EXISTS ${DATABASE_NAME} WITH (FORCE)`,
        `CREATE DATABASE ${DATABASE_NAME}`,
        ...Object.entries(overrides).map(([name, value]) => `ALTER DATABASE ${DATABASE_NAME} SET ${name} = '${value}'`),
      ]);
      await runStatements(url, ['CREATE EXTENSION pg_stat_statements', 'CREATE TABLE booking (n integer PRIMARY KEY)']);
      return url;
    },
    stop: server.stop,
  };
}

async function startMongoServer(): Promise<Server> {
  const server = await startMongo({ members: 1 });
  const url = getDatabaseUrl(server.url);
  const client = await MongoClient.connect(url);
  const { version } = await client.db().admin().serverInfo();
  return {
    description: `MongoDB ${version} (a replica set of one, majority writes)`,
    async resetDatabase() {
      await client.db().dropDatabase();
      await client.db().createCollection('booking');
      return url;
    },
    async stop() {
      await client.close();
      await server.stop();
    },
  };
}

async function startRedisServer(): Promise<Server> {
  // AOF rewrites and snapshots are disabled because they would continue into the next candidate's trial.
  const server = await startRedis({ args: [...REDIS_ARGS, '--save', '', '--auto-aof-rewrite-percentage', '0'] });
  const client = new Redis(server.url);
  const version = /redis_version:(\S+)/.exec(await client.info('server'))![1];
  return {
    description: `Redis ${version} (${REDIS_ARGS.join(' ')})`,
    async resetDatabase() {
      await client.flushall();
      return server.url;
    },
    async stop() {
      client.disconnect();
      await server.stop();
    },
  };
}

function getDatabaseUrl(serverUrl: string): string {
  const url = new URL(serverUrl);
  url.pathname = DATABASE_NAME;
  return url.href;
}

const SERVER_FACTORIES = {
  postgres: startPostgresServer,
  mongo: startMongoServer,
  redis: startRedisServer,
} satisfies Partial<Record<Program, unknown>>;
export type ServerName = keyof typeof SERVER_FACTORIES;

/** Starts each server when it is first needed. */
export class Servers {
  private readonly started = new Map<ServerName, Promise<Server>>();

  get(name: ServerName): Promise<Server> {
    return this.started.getOrInsertComputed(name, () => {
      installFromConda([name]);
      return SERVER_FACTORIES[name]();
    });
  }

  async stop(): Promise<void> {
    for (const server of await Array.fromAsync(this.started.values())) await server.stop();
    this.started.clear();
  }
}
