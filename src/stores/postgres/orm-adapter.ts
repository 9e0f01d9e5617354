import type { Pool } from 'pg';
import type { Isolation, TaskTransaction, TransactionSpec } from '../../core/store/task-transaction.js';
import type { CallerTransaction, StoreContext } from './store-context.js';

/** The part of the store that depends on the app's ORM. The implementations are in `src/adapters`. */
export interface OrmAdapter {
  /** Starts to route handlers' statements to their transactions. A plain BEGIN gives `serverIsolation`. */
  install(serverIsolation: Isolation): void;
  /** Implements `WorkerStore.createTransaction`. */
  createTransaction(spec: TransactionSpec): TaskTransaction;
  /** Implements `RequestStore.resolveTransaction`. */
  resolveTransaction(explicit: unknown, ambient: unknown): CallerTransaction | undefined;
  /** Closes the connections that the adapter opened, and none of the app's. */
  close(): void;
}

/** What a `PostgresStore` takes from the app. */
export interface AppDatabase {
  pool: Pool;
  createAdapter(db: StoreContext): OrmAdapter;
}
