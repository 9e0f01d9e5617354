import type { DynamicModule } from '@nestjs/common';
import { startPglite } from '../tools/servers/pglite.js';
import { startPostgres } from '../tools/servers/postgres.js';
import { findProgram } from '../tools/servers/programs.js';
import { MongoShopModule } from './mongo/shop.module.js';
import { PostgresShopModule } from './postgres/shop.module.js';

/** Uses the database in `env`, or starts a temporary one that is removed with its data at exit. */
export async function chooseDatabase(env: NodeJS.ProcessEnv): Promise<{ name: string; shop: DynamicModule }> {
  const mongoUrl = env.MONGODB_URL?.trim();
  if (mongoUrl) return { name: 'MongoDB at MONGODB_URL', shop: MongoShopModule.register(mongoUrl) };

  const postgresUrl = env.DATABASE_URL?.trim();
  if (postgresUrl) return { name: 'PostgreSQL at DATABASE_URL', shop: PostgresShopModule.register(postgresUrl) };

  if (findProgram('postgres')) {
    const { url } = await startPostgres();
    return { name: `a private, temporary PostgreSQL at ${url}`, shop: PostgresShopModule.register(url) };
  }

  const { url } = await startPglite();
  return { name: 'PGlite, in memory, as PostgreSQL is not installed', shop: PostgresShopModule.register(url) };
}
