import { TypeOrmModule } from '@nestjs/typeorm';
import { DataSource } from 'typeorm';
import { createPostgresDatabase, createPostgresDatabaseFromTemplate, type PostgresDatabase } from '../databases.ts';
import type { Backend, Migrate } from './backend.ts';

const CREATE_LEDGER = 'CREATE TABLE ledger (n serial, entry text)';

export async function openPostgresBackend(migrate?: Migrate): Promise<Backend> {
  if (!migrate) {
    const database = await createPostgresDatabase();
    await database.query(CREATE_LEDGER);
    return createBackend(database);
  }
  const database = await createPostgresDatabaseFromTemplate('migrated_template', async (template) => {
    await template.query(CREATE_LEDGER);
    await migrate(createBackend(template));
  });
  return createBackend(database);
}

function createBackend({ url, query, drop }: PostgresDatabase): Backend {
  return {
    kind: 'postgres',
    url,
    query,
    release: drop,
    write: async (task, entry) => void (await task.manager.query('INSERT INTO ledger (entry) VALUES ($1)', [entry])),
    readLedger: async () => (await query('SELECT entry FROM ledger ORDER BY n')).map(({ entry }) => entry),
    connect: async (setup) => ({
      imports: [TypeOrmModule.forRoot({ type: 'postgres', url: setup.url ?? url, retryAttempts: 0, ...setup.typeorm })],
      options: {},
      runTransaction: (nest, work) => nest.get(DataSource).transaction((manager) => work({ manager })),
      close: async () => {},
    }),
  };
}
