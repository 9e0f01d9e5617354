import type { INestApplicationContext, ModuleMetadata } from '@nestjs/common';
import type { TaskContext, TaskQueueOptions, TransactionOptions } from 'nestjs-task-queue';

/** The part of a `TestStore` that differs between PostgreSQL and MongoDB. */
export interface Backend {
  kind: 'postgres' | 'mongo';
  url: string;
  connect(setup: { url?: string; typeorm?: object }): Promise<AppConnection>;
  write(task: Pick<TaskContext, 'manager' | 'session'>, entry: string): Promise<void>;
  readLedger(): Promise<string[]>;
  query<Row>(sql: string, values?: unknown[]): Promise<Row[]>;
  /** Drops the database. If `isReusable` is true, the backend may instead reset it for the next test. */
  release(options: { isReusable: boolean }): Promise<void>;
}

/** What one Nest app needs to use a database. */
export interface AppConnection {
  imports: NonNullable<ModuleMetadata['imports']>;
  options: TaskQueueOptions;
  runTransaction<T>(nest: INestApplicationContext, work: (options: TransactionOptions) => Promise<T>): Promise<T>;
  close(): Promise<void>;
}

export type Migrate = (backend: Backend) => Promise<void>;

/** Opens a database with an empty ledger. With `migrate`, it is in the state that `migrate` leaves a new database in. */
export type OpenBackend = (migrate?: Migrate) => Promise<Backend>;
