import type { Db, Document, MongoClient } from 'mongodb';
import { afterFile } from '../after-file.ts';
import { createMongoDatabase, type MongoDatabase } from '../databases.ts';
import type { Backend, Migrate } from './backend.ts';

/** The documents of each collection, by collection name. */
type Snapshot = Map<string, Document[]>;

/**
 * A migrated database that no test is using. MongoDB has no template databases, and restoring a snapshot is much
 * cheaper than creating the collections and their indexes again.
 */
let idle: { database: MongoDatabase; snapshot: Snapshot } | undefined;
afterFile(() => idle?.database.drop());

export async function openMongoBackend(migrate?: Migrate): Promise<Backend> {
  if (!migrate) return createBackend(await createDatabaseWithLedger());

  const { database, snapshot } = idle ?? (await createMigratedDatabase(migrate));
  idle = undefined;
  return {
    ...createBackend(database),
    async release({ isReusable }) {
      if (!isReusable) return database.drop();
      await restoreSnapshot(database.db, snapshot);
      idle = { database, snapshot };
    },
  };
}

async function createDatabaseWithLedger(): Promise<MongoDatabase> {
  const database = await createMongoDatabase();
  await database.db.createCollection('ledger');
  return database;
}

async function createMigratedDatabase(migrate: Migrate) {
  const database = await createDatabaseWithLedger();
  await migrate(createBackend(database));
  const snapshot: Snapshot = new Map();
  for (const collection of await database.db.collections()) {
    snapshot.set(collection.collectionName, await collection.find().toArray());
  }
  return { database, snapshot };
}

async function restoreSnapshot(db: Db, snapshot: Snapshot): Promise<void> {
  for (const collection of await db.collections()) {
    const documents = snapshot.get(collection.collectionName);
    if (documents) await collection.deleteMany();
    else await collection.drop();
    if (documents?.length) await collection.insertMany(documents);
  }
}

function createBackend({ url, name, db, drop }: MongoDatabase): Backend {
  let writeCount = 0;
  return {
    kind: 'mongo',
    url,
    release: drop,
    query: () => Promise.reject(new Error('store.query() runs SQL. Call it only in a PostgreSQL suite.')),
    async write({ session }, entry) {
      // A session works only with the client that created it.
      const { client } = session as unknown as { client: MongoClient };
      await client.db(name).collection('ledger').insertOne({ n: writeCount++, entry }, { session });
    },
    readLedger: async () => (await db.collection('ledger').find().sort({ n: 1 }).toArray()).map(({ entry }) => entry),
    async connect(setup) {
      const [{ MongoClient }, { mongoStore }] = await Promise.all([
        import('mongodb'),
        import('nestjs-task-queue/mongo'),
      ]);
      const client = await MongoClient.connect(setup.url ?? url);
      return {
        imports: [],
        options: { store: mongoStore({ client, db: name }) },
        runTransaction: (_, work) => client.withSession((session) => session.withTransaction(() => work({ session }))),
        close: () => client.close(),
      };
    },
  };
}
