import type { Pool } from 'pg';
import type { DataSource } from 'typeorm';
import type { StoreSettings, TaskStore } from '../../core/store/task.store.js';
import { createUnsupportedError, PostgresStore } from '../../stores/postgres/postgres.store.js';
import { TypeOrmBridge } from './typeorm-bridge.js';

/** Creates a PostgreSQL store that uses the pool and the transactions of `dataSource`. */
export function createTypeOrmStore(dataSource: DataSource, settings: StoreSettings): TaskStore {
  const pool = getPool(dataSource);
  return new PostgresStore(
    { pool, createAdapter: (db) => new TypeOrmBridge(dataSource, pool, db, settings) },
    settings,
  );
}

function getPool(dataSource: DataSource): Pool {
  const { type } = dataSource.options;
  if (type !== 'postgres') {
    throw createUnsupportedError(
      `a DataSource of type "postgres", not "${type}". For MongoDB, set store: mongoStore(...).`,
    );
  }
  const { master, postgres } = dataSource.driver as { master?: Pool; postgres?: { Query?: { prototype: object } } };
  if (!master) throw createUnsupportedError('a DataSource that has been initialized.');
  if (!postgres?.Query || !('requiresPreparation' in postgres.Query.prototype)) {
    throw createUnsupportedError(
      "pg's JavaScript client. Set nativeDriver: false on the DataSource to keep TypeORM from using pg-native.",
    );
  }
  return master;
}
