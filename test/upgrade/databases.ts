import { afterFile, createMongoDatabase, createPostgresDatabase, describeWith } from '../support/index.ts';
import type { LedgerEntry } from './app.ts';

/** A new database with a ledger, and the operations that the upgrade tests need below the public API. */
export interface UpgradeDatabase {
  url: string;
  readLedger(): Promise<LedgerEntry[]>;
  readVersions(): Promise<{ version: number; minVersion?: number }>;
  /** Stores `copyCount` copies of the finished task `id`, with the type `history`. `copyCount` is a multiple of 1,000. */
  copyFinishedTask(id: string, copyCount: number): Promise<void>;
  countCopies(): Promise<number>;
  /** Shortens the lease of a killed worker, instead of waiting for it to expire. */
  expireLease(workerId: string): Promise<void>;
}

export function describeEachStore(
  name: string,
  suite: (createDatabase: () => Promise<UpgradeDatabase>, kind: 'postgres' | 'mongo') => void,
): void {
  describeWith('postgres', `${name}, on PostgreSQL`, () => suite(createPostgres, 'postgres'));
  describeWith('mongo', `${name}, on MongoDB`, () => suite(createMongo, 'mongo'));
}

export async function createPostgres() {
  const { url, name, query, drop } = await createPostgresDatabase();
  afterFile(drop);
  await query('CREATE TABLE ledger (n serial, entry text)');
  return {
    url,
    name,
    query,
    readLedger: async () => (await query('SELECT entry FROM ledger')).map(({ entry }) => JSON.parse(entry)),
    readVersions: async () => {
      const [{ version, min_version: minVersion }] = await query('SELECT * FROM task_queue.installation');
      return { version, minVersion };
    },
    async copyFinishedTask(id: string, copyCount: number) {
      await query(`CREATE TEMPORARY TABLE original AS SELECT * FROM task_queue.history WHERE id = ${id};
        UPDATE original SET type = 'history';
        ALTER TABLE original DROP id;
        INSERT INTO task_queue.history
        SELECT nextval('task_queue.task_id'), original.* FROM original, generate_series(1, ${copyCount})`);
    },
    countCopies: async () =>
      (await query(`SELECT count(*)::int FROM task_queue.history WHERE type = 'history'`))[0].count,
    expireLease: async (workerId: string) =>
      void (await query(`UPDATE task_queue.worker SET lease = '200 ms' WHERE id = $1`, [workerId])),
  };
}

export async function createMongo() {
  const { url, client, db, drop } = await createMongoDatabase();
  afterFile(drop);
  const ledger = await db.createCollection('ledger');
  const tasks = db.collection<any>('task_queue_tasks');
  return {
    url,
    client,
    tasks,
    readLedger: async () => (await ledger.find().toArray()).map(({ entry }) => JSON.parse(entry)),
    readVersions: async () => {
      const { version, minVersion } = (await db.collection('task_queue_installation').findOne())!;
      return { version, minVersion };
    },
    async copyFinishedTask(id: string, copyCount: number) {
      // Two nested ranges keep each array small. The ids ascend, which makes the index inserts cheap.
      const copyId = { $concat: ['copy', { $toString: { $add: [1e9, '$offset', '$index'] } }] };
      const pipeline = [
        { $match: { _id: id } },
        { $set: { type: 'history', offset: { $range: [0, copyCount, 1000] } } },
        { $unwind: '$offset' },
        { $set: { index: { $range: [0, 1000] } } },
        { $unwind: '$index' },
        { $set: { _id: copyId, offset: '$$REMOVE', index: '$$REMOVE' } },
        // With these two modes, $merge inserts in batches instead of upserting each document.
        { $merge: { into: tasks.collectionName, whenMatched: 'fail', whenNotMatched: 'insert' } },
      ];
      await tasks.aggregate(pipeline).toArray();
    },
    countCopies: () => tasks.countDocuments({ state: 'COMPLETED', type: 'history' }),
    expireLease: async (workerId: string) =>
      void (await db.collection<any>('task_queue_workers').updateOne({ _id: workerId }, { $set: { leaseMs: 200 } })),
  };
}
