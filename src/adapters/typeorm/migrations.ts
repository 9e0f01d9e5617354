import { DEFAULT_SCHEMA, POSTGRES_SCHEMA_VERSION, quoteSchema } from '../../../migrations/postgres/index.js';
import { listMigrationSteps, postgresMigrationSql } from '../../stores/postgres/migration-sql.js';

export { POSTGRES_SCHEMA_VERSION, postgresMigrationSql };

/** The part of TypeORM's `QueryRunner` that the migrations use. */
interface QueryRunner {
  query(sql: string): Promise<unknown>;
}

export type TaskQueueMigration = new () => {
  name: string;
  up(runner: QueryRunner): Promise<void>;
  down(runner: QueryRunner): Promise<void>;
};

/** TypeORM orders migrations by the timestamp that ends their name. The queue's sort first, so the app's can enqueue. */
const FIRST_TIMESTAMP = 1_000_000_000_000;

/**
 * Returns one TypeORM migration for each schema version, for apps that set `migrate: false`:
 * `migrations: [...taskQueueMigrations()]`. TypeORM runs them in a transaction, so they build no index concurrently.
 */
export function taskQueueMigrations({ schema = DEFAULT_SCHEMA }: { schema?: string } = {}): TaskQueueMigration[] {
  const quotedSchema = quoteSchema(schema);
  return Array.from({ length: POSTGRES_SCHEMA_VERSION }, (_, index) => {
    const version = index + 1;
    return class {
      name = `TaskQueue_${schema}_${FIRST_TIMESTAMP + version}`;

      async up(runner: QueryRunner): Promise<void> {
        for (const { sql } of listMigrationSteps(schema, version)) await runner.query(sql);
      }

      async down(): Promise<void> {
        throw new Error(
          `Reverting ${this.name} would delete tasks, and schema ${quotedSchema} may contain the app's own objects. Drop the queue's tables manually.`,
        );
      }
    };
  });
}
