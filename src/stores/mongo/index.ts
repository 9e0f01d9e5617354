import type { StoreFactory } from '../../core/store/task.store.js';
import { createClientSource, type MongoStoreOptions } from './client-source.js';
import { MongoStore } from './mongo.store.js';

export type { MongooseConnection, MongoStoreOptions } from './client-source.js';

/**
 * Stores tasks in MongoDB, through the app's own `MongoClient` or Mongoose connection. The queue never closes it.
 * Pass the result as the module's `store` option.
 */
export function mongoStore(options: MongoStoreOptions): StoreFactory {
  const source = createClientSource(options);
  return (settings) => new MongoStore(source, settings);
}
