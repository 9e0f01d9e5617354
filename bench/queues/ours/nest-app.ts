import 'reflect-metadata';
import { Module, type INestApplicationContext, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import type { Db } from 'mongodb';
import type { DataSource, EntitySchema } from 'typeorm';
import { POOL_SIZE, type QueueOptions } from '../queue.ts';

export interface NestApp {
  context: INestApplicationContext;
  /** Set on PostgreSQL. */
  dataSource?: DataSource;
  /** Set on MongoDB. */
  db?: Db;
  close(): Promise<void>;
}

export interface AppOptions {
  entities?: EntitySchema[];
  createMetadata?: (db: Db | undefined) => Promise<ModuleMetadata>;
}

/** Starts a Nest app that is connected to the store. Without `AppOptions`, it is the reference for the memory case. */
export async function startApp(
  { store, url, failures }: QueueOptions,
  { entities = [], createMetadata }: AppOptions = {},
): Promise<NestApp> {
  const createContext = async (
    databaseModules: NonNullable<ModuleMetadata['imports']>,
    db?: Db,
  ): Promise<INestApplicationContext> => {
    const { imports = [], ...rest } = (await createMetadata?.(db)) ?? {};
    // Node's type stripping does not support decorator syntax, so decorators are called as functions.
    class AppModule {}
    Module({ imports: [...databaseModules, ...imports], ...rest })(AppModule);
    // Expected task failures are not logged, because no peer logs them.
    return NestFactory.createApplicationContext(AppModule, {
      logger: failures ? ['fatal'] : ['warn'],
      abortOnError: false,
    });
  };

  if (store === 'mongo') {
    const { MongoClient } = await import('mongodb');
    const db = (await MongoClient.connect(url, { maxPoolSize: POOL_SIZE })).db();
    const context = await createContext([], db);
    return { context, db, close: () => context.close().then(() => db.client.close()) };
  }
  const { TypeOrmModule, getDataSourceToken } = await import('@nestjs/typeorm');
  const context = await createContext([
    TypeOrmModule.forRoot({ type: 'postgres', url, entities, poolSize: POOL_SIZE }),
    TypeOrmModule.forFeature(entities),
  ]);
  return { context, dataSource: context.get(getDataSourceToken()), close: () => context.close() };
}
